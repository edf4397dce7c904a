"""Generated tables, an expectation of every type, and real Great Expectations to say what is right."""

import random
import sqlite3
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import sqlalchemy as sa

from kit.gates.gx.adapter import temporary_context

WORDS = ["a", "ab", "Ab", "", " ", "Stützle", "日本語", "٣", "it's", "50%", "a_b", "a\\b", "12", "x\n", "🏒"]
TEXTS = ['{"a": 1}', '{"a": "x"}', "[1]", "3"]
STAMPS = ["2024-01-02", "2024-13-01", "Jan 5 2020", "never"]
COLUMNS = {
    "id": (pa.int64(), sa.Integer, None),
    "n": (pa.int64(), sa.Integer, lambda r: r.choice([r.randint(-2, 5)] * 20 + [400])),
    "m": (pa.int64(), sa.Integer, lambda r: r.randint(0, 3)),
    "x": (pa.float64(), sa.Float, lambda r: r.choice([round(r.gauss(5, 3), 1)] * 5 + [float("nan"), 2.0])),
    "price": (
        pa.decimal128(10, 2),
        sa.Numeric(10, 2, asdecimal=False),
        lambda r: Decimal(r.randint(0, 30)) / 20,
    ),
    "word": (pa.string(), sa.Text, lambda r: r.choice(WORDS)),
    "doc": (pa.string(), sa.Text, lambda r: r.choice(TEXTS)),
    "stamp": (pa.string(), sa.Text, lambda r: r.choice(STAMPS)),
    "day": (pa.date32(), sa.Date, lambda r: date(2024, 1, 1) + timedelta(r.randint(0, 9))),
    "moment": (
        pa.timestamp("us"),
        sa.DateTime,
        lambda r: datetime(2024, 1, 1) + timedelta(hours=r.randint(0, 99)),
    ),
    "flag": (pa.bool_(), sa.Boolean, lambda r: r.random() < 0.5),
}
ON_PANDAS = ("creasing", "parseable", "json_schema", "strftime", "kl_divergence")


def generate(seed, size, nulls):
    chance = random.Random(seed)
    rows = [
        {
            name: (None if chance.random() < nulls else make(chance)) if make else at
            for name, (*_, make) in COLUMNS.items()
        }
        for at in range(size)
    ]
    return pa.Table.from_pylist(rows, pa.schema({name: kinds[0] for name, kinds in COLUMNS.items()}))


def where(column, operator, parameter):
    return {"type": "comparison", "column": {"name": column}, "operator": operator, "parameter": parameter}


CONDITIONS = [
    where("m", ">", 0),
    where("word", "IN", ["a", "ab", "it's", "日本語"]),
    where("n", "NOT_IN", [0, 1]),
    {"type": "nullity", "column": {"name": "x"}, "is_null": True},
    {"type": "column_comparison", "column": {"name": "n"}, "operator": "<=", "other_column": {"name": "m"}},
    {
        "type": "or",
        "conditions": [
            {"type": "and", "conditions": [where("m", "!=", 1), where("x", "<", 6)]},
            where("n", "==", 2),
        ],
    },
]
PAIR = {"column_A": "n", "column_B": "m"}
PAIRS_IGNORED = ["both_values_are_missing", "either_value_is_missing", "neither"]
ROWS_IGNORED = ["all_values_are_missing", "any_value_is_missing", "never"]
SEVERAL = [{"column_list": ["n", "m"], "ignore_row_if": how} for how in ROWS_IGNORED]
REGEXES = [
    r"^\w+$",
    r"\d",
    r"(?i)^AB?$",
    r"^(?:a|ab)$",
    r"^.{2,3}?$",
    r"[^a-z\s]",
    r"\\",
    r"a(?=b)",
    "'",
    r"\Ax\Z",
]
SETS = [
    {"column": "n", "value_set": [0, 1, 2]},
    {"column": "m", "value_set": [0, 1, 2, 3]},
    {"column": "word", "value_set": ["a", "it's", "日本語", "a\\b", ""]},
    {"column": "x", "value_set": [2, 5.1]},
    {"column": "price", "value_set": [0.1, 0.35, 1]},
    {"column": "flag", "value_set": [True]},
]
NUMBERS = [
    {"column": "n", "min_value": 0, "max_value": 3},
    {"column": "m", "min_value": 0, "strict_min": True},
    {"column": "x", "max_value": 5.5, "strict_max": True},
    {"column": "price", "min_value": 0.35, "max_value": 1.1},
]
TIMES = [
    {"column": "day", "min_value": date(2024, 1, 2), "max_value": date(2024, 1, 8)},
    {"column": "moment", "min_value": datetime(2024, 1, 1, 12, 30)},
]
SHARES = [{"column": name, "min_value": 0.3, "max_value": 0.9} for name in ("n", "x", "word")]
EACH = [{"column": name} for name in ("id", "n", "x", "word", "day")]
LIKES = [{"column": "word", "like_pattern": p} for p in ("a%", "_", "%\\%", "%'%")]
LIKES.append({"column": "word", "like_pattern": "%!%", "escape": "!"})

CASES = {
    "column_distinct_values_to_be_in_set": SETS,
    "column_distinct_values_to_contain_set": SETS,
    "column_distinct_values_to_equal_set": SETS,
    "column_kl_divergence_to_be_less_than": [
        {
            "column": "word",
            "partition_object": {"values": ["a", "ab"], "weights": [0.5, 0.5]},
            "threshold": 1,
            "tail_weight_holdout": 0.5,
        }
    ],
    "column_max_to_be_between": NUMBERS + TIMES,
    "column_min_to_be_between": NUMBERS + TIMES,
    "column_mean_to_be_between": NUMBERS,
    "column_median_to_be_between": NUMBERS,
    "column_stdev_to_be_between": NUMBERS,
    "column_sum_to_be_between": NUMBERS,
    "column_most_common_value_to_be_in_set": [*SETS[:3], SETS[0] | {"ties_okay": True}],
    "column_pair_values_a_to_be_greater_than_b": [
        PAIR | {"or_equal": equal, "ignore_row_if": how} for equal in (True, False) for how in PAIRS_IGNORED
    ],
    "column_pair_values_to_be_equal": [PAIR | {"ignore_row_if": how} for how in PAIRS_IGNORED],
    "column_pair_values_to_be_in_set": [PAIR | {"value_pairs_set": [(1, 1), (1, 2), (0, None), (None, 3)]}],
    "column_proportion_of_non_null_values_to_be_between": SHARES,
    "column_proportion_of_unique_values_to_be_between": SHARES,
    "column_quantile_values_to_be_between": [
        {
            "column": name,
            "quantile_ranges": {
                "quantiles": [0, 0.1, 0.35, 0.5, 1],
                "value_ranges": [[None, 3]] * 4 + [[1, None]],
            },
        }
        for name in ("id", "n", "x", "price")
    ],
    "column_to_exist": [
        {"column": "n"},
        {"column": "no"},
        {"column": "n", "column_index": 1},
        {"column": "n", "column_index": 99},
    ],
    "column_type_to_be": [{"column": "n", "type_": "INTEGER"}, {"column": "word", "type_": "INTEGER"}],
    "column_unique_value_count_to_be_between": [each | {"min_value": 2, "max_value": 9} for each in EACH],
    "column_value_lengths_to_be_between": [
        {"column": "word", "min_value": 1, "max_value": 3},
        {"column": "n", "max_value": 1},
    ],
    "column_value_lengths_to_equal": [{"column": "word", "value": 1}],
    "column_value_z_scores_to_be_less_than": [
        {"column": name, "threshold": 1.1, "double_sided": both}
        for name in ("n", "x")
        for both in (True, False)
    ],
    "column_values_to_be_between": NUMBERS + TIMES,
    "column_values_to_be_dateutil_parseable": [{"column": "stamp"}],
    "column_values_to_be_decreasing": [{"column": "m"}, {"column": "x", "strictly": True}],
    "column_values_to_be_increasing": [{"column": "id", "strictly": True}, {"column": "m"}, {"column": "x"}],
    "column_values_to_be_in_set": [*SETS, {"column": "n", "value_set": [1, None]}],
    "column_values_to_not_be_in_set": SETS,
    "column_values_to_be_in_type_list": [
        {"column": name, "type_list": ["FLOAT", "TEXT"]} for name in ("x", "word", "day")
    ],
    "column_values_to_be_of_type": [{"column": "word", "type_": "TEXT"}, {"column": "x", "type_": "BOOLEAN"}],
    "column_values_to_be_json_parseable": [{"column": "word"}],
    "column_values_to_be_null": EACH,
    "column_values_to_not_be_null": EACH,
    "column_values_to_be_unique": EACH,
    "column_values_to_match_json_schema": [
        {"column": "doc", "json_schema": {"properties": {"a": {"type": "integer"}}}}
    ],
    "column_values_to_match_like_pattern": LIKES,
    "column_values_to_not_match_like_pattern": LIKES,
    "column_values_to_match_like_pattern_list": [
        {"column": "word", "like_pattern_list": ["a%", "%b"], "match_on": on} for on in ("any", "all")
    ],
    "column_values_to_not_match_like_pattern_list": [{"column": "word", "like_pattern_list": ["a%", "%b"]}],
    "column_values_to_match_regex": [{"column": "word", "regex": regex} for regex in REGEXES],
    "column_values_to_not_match_regex": [{"column": "word", "regex": regex} for regex in REGEXES[:2]],
    "column_values_to_match_regex_list": [
        {"column": "word", "regex_list": ["^a", "b$"], "match_on": on} for on in ("any", "all")
    ],
    "column_values_to_not_match_regex_list": [{"column": "word", "regex_list": ["^a", "b$"]}],
    "column_values_to_match_strftime_format": [{"column": "stamp", "strftime_format": "%Y-%m-%d"}],
    "column_values_to_not_be_outliers": [
        {"column": name, "method": method, "multiplier": 1.3}
        for name in ("n", "x")
        for method in ("iqr", "std")
    ],
    "compound_columns_to_be_unique": SEVERAL,
    "multicolumn_sum_to_equal": [each | {"sum_total": 3} for each in SEVERAL],
    "multicolumn_values_to_be_equal": SEVERAL,
    "select_column_values_to_be_unique_within_record": SEVERAL,
    "query_results_to_match_comparison": [
        {
            "base_query": "SELECT n FROM {batch}",
            "comparison_data_source_name": "oracle",
            "comparison_query": query,
            "mostly": 0.6,
        }
        for query in ("SELECT m FROM raw.other", "SELECT n FROM raw.other WHERE id > 1")
    ],
    "table_column_count_to_be_between": [{"min_value": 3}, {"max_value": 3}],
    "table_column_count_to_equal": [{"value": len(COLUMNS)}, {"value": 3}],
    "table_columns_to_match_ordered_list": [{"column_list": list(COLUMNS)}, {"column_list": sorted(COLUMNS)}],
    "table_columns_to_match_set": [
        {"column_set": ["n", "id"], "exact_match": exact} for exact in (True, False)
    ],
    "table_row_count_to_be_between": [{"min_value": 1, "strict_min": True}, {"max_value": 25}],
    "table_row_count_to_equal": [{"value": 1}],
    "table_row_count_to_equal_other_table": [{"other_table_name": "other"}],
}
CASES = {f"expect_{name}": cases for name, cases in CASES.items()}
CASES["unexpected_rows_expectation"] = [
    {"unexpected_rows_query": "SELECT * FROM {batch} WHERE n > 3"},
    {"unexpected_rows_query": "SELECT id FROM {batch} WHERE m NOT IN (SELECT id FROM raw.other);"},
]


def expectations(seed):
    """Every case as a Great Expectations object; by chance with `mostly` and a row condition."""
    from great_expectations.expectations.registry import get_expectation_impl

    chance = random.Random(seed)
    for name, cases in CASES.items():
        made = get_expectation_impl(name)
        for kwargs in cases:
            more = {}
            if "mostly" in made.__fields__ and chance.random() < 0.5:
                more["mostly"] = chance.choice([0.25, 0.5, 0.9])
            if "row_condition" in made.__fields__ and "other_table" not in name and chance.random() < 0.3:
                # pandas would take a null for unequal.
                more["row_condition"] = CONDITIONS[0] if on_pandas(name) else chance.choice(CONDITIONS)
            yield made(**more | kwargs)


def on_pandas(name):
    return any(part in name for part in ON_PANDAS)


def validate(table, listed, folder):
    """Each expectation's result from the SQL engine on SQLite, or from pandas where that has none."""
    file = folder / "oracle.db"
    engine, schema = sa.create_engine(f"sqlite:///{file}"), sa.MetaData()
    for name in ("judged", "other"):
        stored = sa.Table(name, schema, *(sa.Column(column, kinds[1]) for column, kinds in COLUMNS.items()))
        with engine.begin() as connection:
            stored.create(connection)
            if table.num_rows:
                connection.execute(stored.insert(), table.to_pylist())
    engine.dispose()

    def as_a_warehouse(connection, _):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA case_sensitive_like = ON")
            connection.execute("ATTACH ? AS raw", [str(file)])

    sa.event.listen(sa.Engine, "connect", as_a_warehouse)
    try:
        with temporary_context() as context:
            asset = context.data_sources.add_sqlite(
                "oracle", connection_string=f"sqlite:///{file}"
            ).add_table_asset("judged", table_name="judged")
            on_sql = asset.add_batch_definition_whole_table("all").get_batch()
            frames = context.data_sources.add_pandas("frames").add_dataframe_asset("judged")
            frame = table.to_pandas()
            in_memory = frames.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
            return [
                (in_memory if on_pandas(each.expectation_type) else on_sql).validate(each).to_json_dict()
                for each in listed
            ]
    finally:
        sa.event.remove(sa.Engine, "connect", as_a_warehouse)
