"""Replace raw tables from a folder of Parquet files. Each further argument is table=key,key."""

import sys

import kit

stage = kit.stage("raw/tpch")
for table, key in (argument.split("=") for argument in sys.argv[2:]):
    rows = stage.sql(f"SELECT * FROM read_parquet('{sys.argv[1]}/{table}.parquet')")
    stage.write(f"raw.{table}", rows, key=key.split(","))
stage.publish()
