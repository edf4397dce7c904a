"""The table and the twenty expectations that both sides of the gate benchmark judge."""

STATUSES = ["new", "paid", "shipped", "returned"]
TEXT_ID = "CAST(CAST(md5(CAST(i AS VARCHAR)) AS UUID) AS VARCHAR)"  # in no order


def _scattered(salt):
    return f"((i * 48271 + {salt}) % 2147483647 * ((i + {salt} * 7919) % 1000003) % 2147483629)"


def orders(first, rows, id_="i"):
    """A DuckDB SELECT of orders. One in fifty has no email, and one in a thousand a negative amount."""
    return f"""
        SELECT {id_} AS id,
            CAST({_scattered(1)} % 200000 AS BIGINT) AS customer_id,
            {STATUSES}[CAST({_scattered(2)} % 4 AS INTEGER) + 1] AS status,
            ['CA', 'US', 'SE', 'FI', 'CZ'][CAST({_scattered(3)} % 5 AS INTEGER) + 1] AS country,
            CASE WHEN i % 50 > 0 THEN 'user' || {_scattered(1)} % 200000 || '@example.com' END AS email,
            CASE WHEN i % 1000 = 7 THEN -1 ELSE {_scattered(4)} % 50000 / 100 END AS amount,
            CAST({_scattered(5)} % 9 + 1 AS BIGINT) AS quantity,
            TIMESTAMP '2024-01-01' + to_seconds(i) AS ordered_at,
            TIMESTAMP '2024-01-02' + to_seconds(i) AS shipped_at
        FROM range({first}, {first + rows}) AS numbers(i)"""


def _expect(name, **kwargs):
    return {"type": f"expect_{name}", "kwargs": kwargs}


ROW_LEVEL = [
    _expect("column_values_to_be_unique", column="id"),
    _expect("column_values_to_not_be_null", column="id"),
    _expect("column_values_to_not_be_null", column="customer_id"),
    _expect("column_values_to_not_be_null", column="status"),
    _expect("column_values_to_not_be_null", column="email", mostly=0.95),
    _expect("column_values_to_be_in_set", column="status", value_set=STATUSES),
    _expect("column_values_to_not_be_in_set", column="country", value_set=["XX", "ZZ"]),
    _expect("column_values_to_be_between", column="amount", min_value=0, max_value=500, mostly=0.99),
    _expect("column_values_to_be_between", column="quantity", min_value=1, max_value=9),
    _expect("column_values_to_match_regex", column="email", regex=r"^[^@]+@[^@]+\.[a-z]+$"),
    _expect("column_value_lengths_to_equal", column="country", value=2),
    _expect("column_value_lengths_to_be_between", column="email", min_value=5, max_value=60),
    _expect("column_pair_values_a_to_be_greater_than_b", column_A="shipped_at", column_B="ordered_at"),
]
MIXED = [
    *ROW_LEVEL,
    _expect("table_row_count_to_be_between", min_value=1),
    _expect("column_mean_to_be_between", column="amount", min_value=200, max_value=300),
    _expect("column_stdev_to_be_between", column="amount", min_value=100, max_value=200),
    _expect("column_min_to_be_between", column="quantity", min_value=1),
    _expect("column_max_to_be_between", column="amount", max_value=500),
    _expect("column_sum_to_be_between", column="quantity", min_value=1),
    _expect("column_unique_value_count_to_be_between", column="country", min_value=2, max_value=10),
]


def findings(result):
    """Each expectation's verdict and its count or observed value, in a fixed order."""
    found = []
    for each in result["results"]:
        config, values = each["expectation_config"], each["result"]
        figure = values.get("unexpected_count", values.get("observed_value"))
        found.append([config["type"], config["kwargs"].get("column", ""), each["success"], round(figure, 5)])
    return sorted(found)
