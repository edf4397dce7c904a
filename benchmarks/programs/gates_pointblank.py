"""Pointblank on a Polars frame in memory: prints the seconds of `interrogate` alone, and what it found."""

import json
import sys
import time

import pointblank as pb
import polars as pl
from gates_suite import STATUSES

orders = pl.read_parquet(sys.argv[1])


def holds(test):
    return lambda data: data.select(test).item()


def validation():
    """The twenty expectations of gates_suite.MIXED, in its order."""
    steps = (
        pb.Validate(orders)
        .rows_distinct("id")
        .col_vals_not_null(["id", "customer_id", "status", "email"])
        .col_vals_in_set("status", STATUSES)
        .col_vals_not_in_set("country", ["XX", "ZZ"])
        .col_vals_between("amount", 0, 500)
        .col_vals_between("quantity", 1, 9)
        .col_vals_regex("email", r"^[^@]+@[^@]+\.[a-z]+$", na_pass=True)
        .col_vals_str_len("country", 2, 2)
        .col_vals_str_len("email", 5, 60, na_pass=True)
        .col_vals_gt("shipped_at", pb.col("ordered_at"))
    )
    for test in (
        pl.len() >= 1,
        pl.col("amount").mean().is_between(200, 300),
        pl.col("amount").std().is_between(100, 200),
        pl.col("quantity").min() >= 1,
        pl.col("amount").max() <= 500,
        pl.col("quantity").sum() >= 1,
        pl.col("country").n_unique().is_between(2, 10),
    ):
        steps = steps.specially(holds(test))
    return steps


times = []
for _ in range(int(sys.argv[2])):
    steps = validation()
    began, used = time.perf_counter(), time.process_time()
    steps.interrogate(collect_extracts=False, collect_tbl_checked=False)
    times.append((time.perf_counter() - began, time.process_time() - used))
print(json.dumps({"seconds": min(times), "found": list(steps.n_failed().values())}))
