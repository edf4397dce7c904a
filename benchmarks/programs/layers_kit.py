"""Merge a Parquet file into raw, and carry its changes through three layers."""

import sys

import ibis
from ibis import _

import kit

stage = kit.stage("raw/orders")
stage.write("raw.orders", stage.sql(f"SELECT * FROM read_parquet('{sys.argv[1]}')"), key="id", mode="merge")
stage.publish()

stage = kit.stage("staging/orders")
orders = stage.changes("raw.orders").filter(_.quantity > 0)
stage.write("staging.orders", orders.mutate(total=_.quantity * _.cents), key="id")
stage.publish()

stage = kit.stage("curated/orders")
orders = stage.changes("staging.orders")
stage.write("curated.orders", orders.mutate(size=ibis.ifelse(_.total > 5000, "large", "small")), key="id")
stage.publish()

stage = kit.stage("analytics/customers")
customers = stage.changes("curated.orders", by="customer").group_by("customer")
stage.write("analytics.customers", customers.agg(total=_.total.sum()), key="customer")
stage.publish()
