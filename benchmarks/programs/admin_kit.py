"""The kit's side of the admin benchmark. Each action prints its seconds, without those of its imports."""

import sys
import time
from functools import partial

import kit
from kit.admin.diff import diff
from kit.admin.rollback import plan_rollback


def merge(table, select):
    stage = kit.stage("raw/bench")
    stage.write(table, stage.sql(select), key="id", mode="merge")
    return stage.publish()


def roll_back():
    catalog = kit.connect().catalog()
    plan_rollback(catalog, str(catalog.head), cascade=False).commit.apply()


def compare(changed):
    [table] = diff(kit.connect("dev"), kit.connect("copy"), "raw.events").tables
    assert (table.only_a, table.only_b, table.changed) == (0, 0, changed), table


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def one_row():
    assert merge("raw.one", f"SELECT 1 AS id, {time.time_ns()} AS n").commit


action = sys.argv[1]
if action == "publish":
    print(min(seconds(one_row) for _ in range(6)))
elif action == "merge":
    one_row()
    print(seconds(partial(merge, "raw.events", "SELECT * FROM read_parquet('../changes.parquet')")))
elif action == "diff":
    print(min(seconds(partial(compare, int(sys.argv[2]))) for _ in range(2)))
elif action == "rollback":
    kit.connect().catalog()
    print(seconds(roll_back))
