"""The kit's side of the gate benchmark. Each action prints its seconds and what the gate found."""

import json
import sys
import time

import duckdb
from gates_suite import MIXED, ROW_LEVEL, TEXT_ID, findings, orders

import kit
from kit.gates import judge, load_suite

TABLE = "raw.orders"


def report(call, repeats=1):
    times = []
    for _ in range(repeats):
        began, used = time.perf_counter(), time.process_time()
        result = call()
        times.append((time.perf_counter() - began, time.process_time() - used))
    print(json.dumps({"seconds": min(times), "found": findings(result)}))


def drafted(suite, select, **options):
    stage = kit.stage("raw/orders")
    stage.save_suite(TABLE, suite)
    stage.write(TABLE, stage.sql(select), **options)
    return stage


action, rows = sys.argv[1], int(sys.argv[2])
if action in ("store", "store text ids"):  # with no key, so that uniqueness has to be shown
    select = orders(0, rows) if action == "store" else orders(0, rows, TEXT_ID)
    drafted(MIXED, select).publish()
    duckdb.sql(f"COPY ({select}) TO 'orders.parquet'")
elif action == "store keyed":
    drafted(ROW_LEVEL, orders(0, rows), key="id").publish()
elif action == "stored":
    connection, repeats = kit.connect(), int(sys.argv[3])
    suite = load_suite(connection.project, TABLE)
    report(lambda: judge(connection.warehouse, connection.subject(TABLE), suite).result, repeats)
elif action == "warm":
    stage = drafted(MIXED, orders(0, rows))
    report(lambda: stage.check().results[TABLE], repeats=10)
elif action == "merge":  # half are updates
    count = int(sys.argv[3])
    changed = f"SELECT * REPLACE (10 - quantity AS quantity) FROM ({orders(rows - count // 2, count)})"
    stage = drafted(ROW_LEVEL, changed, key="id", mode="merge")
    report(lambda: stage.check().results[TABLE])
    stage.publish()
