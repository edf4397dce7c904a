"""A table of PostgreSQL, of MariaDB and of MongoDB, merged by key into an empty DuckDB, against dlt."""

import sys
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import duckdb
import psycopg
import pymongo
import pymysql

from benchmarks.harness import DLT, PROGRAMS, Result, measure, new_project, peer_python
from tests import servers

TABLE = """CREATE TABLE orders (id BIGINT PRIMARY KEY, customer_id INT, status VARCHAR(10), note TEXT,
    amount DECIMAL(12, 2), weight DOUBLE PRECISION, updated_at {time})"""
ROWS = """INSERT INTO orders SELECT seq, seq % 50000, CASE WHEN seq % 3 = 0 THEN 'paid' ELSE 'open' END,
    md5(concat(seq)), (seq % 100000) * 0.01, seq * 0.25,
    TIMESTAMP '2024-01-01 00:00:00' + {seconds} FROM {numbers}"""


def fill_postgres(server, count):
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(TABLE.format(time="TIMESTAMP"))
        numbers = f"generate_series(1, {count}) AS seq"
        connection.execute(ROWS.format(seconds="seq * INTERVAL '1 second'", numbers=numbers))
        connection.execute("VACUUM ANALYZE orders")
    return f"{server}/postgres"


def fill_mariadb(server, count):
    sign_in = {
        "host": "127.0.0.1",
        "port": urlsplit(server).port,
        "user": "reader",
        "password": servers.PASSWORD,
    }
    with pymysql.connect(**sign_in, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in ("CREATE DATABASE shop", "USE shop", TABLE.format(time="DATETIME")):
            cursor.execute(statement)
        cursor.execute(ROWS.format(seconds="INTERVAL seq SECOND", numbers=f"seq_1_to_{count}"))
    return f"{server}/shop?ssl_disabled=true"  # connectorx gives dlt no encryption either


def fill_mongodb(server, count):
    with pymongo.MongoClient(server) as client:
        for first in range(1, count + 1, 50_000):
            client.shop.orders.insert_many(
                {
                    "customer_id": n % 50000,
                    "status": "open" if n % 3 else "paid",
                    "weight": n * 0.25,
                    "updated_at": datetime(2024, 1, 1) + timedelta(seconds=n),
                    "address": {"city": f"city {n % 500}", "floor": n % 9},
                    "tags": ["gift", f"batch {n % 40}"],
                }
                for n in range(first, min(first + 50_000, count + 1))
            )
    return f"{server}/shop"


def verify(folder, count, nested):
    own = "sum(CAST(address ->> 'floor' AS INT))" if nested else "sum(amount * 100)"
    with duckdb.connect(folder / "dev.duckdb", read_only=True) as connection:
        found = connection.execute(
            f"SELECT count(*), sum(customer_id), sum(weight), count(DISTINCT updated_at), {own} "
            "FROM raw.orders"
        ).fetchone()
    numbers = range(1, count + 1)
    sums = (sum(n % 50000 for n in numbers), sum(numbers) / 4)
    expected = (count, *sums, count, sum(n % (9 if nested else 100000) for n in numbers))
    assert found == expected, (folder, found, expected)


def run(work, scale):
    for name, server, fill, full, speedup in (
        ("PostgreSQL", servers.postgres, fill_postgres, 3_000_000, 3),
        ("MariaDB", servers.mariadb, fill_mariadb, 1_000_000, 2),
        ("MongoDB", servers.mongodb, fill_mongodb, 500_000, 2),
    ):
        count, nested = int(full * scale), name == "MongoDB"
        python = peer_python((*DLT, "pymongoarrow") if nested else DLT)
        folders = [new_project(work / name / side) for side in ("kit", "dlt")]
        with server() as address:
            url = fill(address, count)
            ours = measure(sys.executable, PROGRAMS / "databases_kit.py", url, cwd=folders[0])
            peer = measure(python, PROGRAMS / "databases_dlt.py", url, cwd=folders[1])
            bare = nested and measure(sys.executable, PROGRAMS / "databases_pymongo.py", url, cwd=work)
        for folder in folders:
            verify(folder, count, nested)
        title = f"{count:,} {name} {'documents' if nested else 'rows'}, merged by key"
        yield Result(
            title,
            ours,
            f"dlt with {'PyMongoArrow' if nested else 'connectorx'}",
            peer,
            speedup,
            max_megabytes=peer.megabytes / 2 if name == "PostgreSQL" else None,
        )
        if bare:
            assert int(bare.output) == count, bare.output
            yield Result(f"{title}, beside the driver", ours, "PyMongo, only reading", bare, 1 / 1.2)
