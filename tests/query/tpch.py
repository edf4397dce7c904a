"""TPC-H's tables, and nights of changes after its refresh streams. TPC-H is the Transaction Processing
Performance Council's benchmark; nothing here is an audited result."""

import subprocess
import sys
from pathlib import Path

KEYS = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "supplier": ["s_suppkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "customer": ["c_custkey"],
    "orders": ["o_orderkey"],
    "lineitem": ["l_orderkey", "l_linenumber"],
}


def generate(connection, folder, scale):
    """Make the tables in the schema `raw` of a DuckDB connection."""
    program = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([program, "parquet", "-s", str(scale), "-o", folder], check=True, capture_output=True)
    connection.execute("CREATE SCHEMA IF NOT EXISTS raw")
    for table in KEYS:
        connection.execute(f"CREATE TABLE raw.{table} AS FROM '{folder}/{table}.parquet'")


def change(connection, night, scattered):
    """0.1% new orders with their lines; so many orders and lines updated, and orders deleted, all over the
    tables; and a few customers changed. Gives the tables that it changed."""
    [(orders, last, customers)] = connection.execute(
        "SELECT count(*), max(o_orderkey), (SELECT count(*) FROM raw.customer) FROM raw.orders"
    ).fetchall()

    def chosen(key, salt, among, count):
        return f"hash({key}, {night}, {salt}) % {max(among // count, 1)} = 0"

    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE copied AS
        SELECT o_orderkey AS was, {last} + row_number() OVER (ORDER BY o_orderkey) AS now
        FROM raw.orders WHERE {chosen("o_orderkey", 0, 1000, 1)};
        INSERT INTO raw.orders SELECT o.* REPLACE (now AS o_orderkey)
        FROM raw.orders o JOIN copied ON o_orderkey = was ORDER BY 1;
        INSERT INTO raw.lineitem SELECT l.* REPLACE (now AS l_orderkey)
        FROM raw.lineitem l JOIN copied ON l_orderkey = was ORDER BY 1;
        DELETE FROM raw.orders WHERE {chosen("o_orderkey", 1, orders, scattered)};
        DELETE FROM raw.lineitem WHERE {chosen("l_orderkey", 1, orders, scattered)};
        UPDATE raw.orders SET o_orderstatus = 'F', o_totalprice = o_totalprice + 1
        WHERE {chosen("o_orderkey", 2, orders, scattered)};
        UPDATE raw.lineitem SET l_quantity = l_quantity + 1, l_extendedprice = l_extendedprice + 1
        WHERE l_linenumber = 1 AND {chosen("l_orderkey", 3, orders, scattered)};
        UPDATE raw.customer SET c_mktsegment = 'BUILDING', c_nationkey = (c_nationkey + 1) % 25
        WHERE {chosen("c_custkey", 4, customers, 5)};
    """)
    return ["orders", "lineitem", "customer"]
