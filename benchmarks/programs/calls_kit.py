"""Single calls beside DuckDB's own way to the same result. Prints the best seconds of each side."""

import json
import sys
import time

import duckdb

import kit

FIELDS = {f"f{n}": ("int", "float", "string")[n % 3] for n in range(30)}
VALUES = {"int": "i * 7 + {n}", "float": "(i % 1000) / 8 + {n}", "string": "'text ' || (i + {n}) % 5000"}
SQL_TYPES = {"int": "BIGINT", "float": "DOUBLE", "string": "VARCHAR"}


def best(call):
    times = []
    for _ in range(3):
        began, used = time.perf_counter(), time.process_time()
        result = call()
        times.append((time.perf_counter() - began, time.process_time() - used))
    return min(times), result


def directly(call):
    with duckdb.connect("dev.duckdb", read_only=True) as connection:
        return best(lambda: call(connection))


def stored(select):
    stage = kit.stage("raw/rows")
    stage.write("raw.rows", stage.sql(select))
    stage.publish()
    return kit.connect().table("raw.rows")


def pick(rows):
    pairs = ", ".join(f"'{name}', {VALUES[type_].format(n=name[1:])}" for name, type_ in FIELDS.items())
    table = stored(f"SELECT json_object({pairs}) AS doc FROM range({rows}) AS r(i)")
    paths = {name: (f"doc.{name}", type_) for name, type_ in FIELDS.items()}
    ours, found = best(lambda: kit.pick(table, **paths).select(*FIELDS).to_pyarrow())
    casts = ", ".join(f"CAST(d.{name} AS {SQL_TYPES[type_]}) AS {name}" for name, type_ in FIELDS.items())
    texts = json.dumps(dict.fromkeys(FIELDS, "VARCHAR"))
    select = f"SELECT {casts} FROM (SELECT from_json(doc, '{texts}') AS d FROM raw.rows)"
    theirs, expected = directly(lambda connection: connection.sql(select).to_arrow_table())
    assert found.equals(expected.cast(found.schema))
    return ours, theirs


def to_pandas(rows):
    price = "CAST(i % 100000 / 100 AS DECIMAL(12, 2))"
    table = stored(f"SELECT i AS id, {price} AS price, 'item ' || i % 997 AS item FROM range({rows}) AS r(i)")
    ours, found = best(table.to_pandas)
    select = "SELECT id, price, item FROM raw.rows"
    theirs, expected = directly(lambda connection: connection.sql(select).to_arrow_table().to_pandas())
    assert all(found[name].tolist() == expected[name].tolist() for name in expected)
    return ours, theirs


print(json.dumps({"pick": pick, "to_pandas": to_pandas}[sys.argv[1]](int(sys.argv[2]))))
