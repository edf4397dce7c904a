"""An empty database of each kind for each test, on servers that the session shares."""

import sqlite3
from contextlib import closing
from datetime import datetime
from itertools import count
from urllib.parse import urlsplit

import psycopg
import pymongo
import pymysql
import pytest

import kit
from tests import servers

_numbers = count()


class Sql:
    """`run` changes the database through a driver of its own; `db` is the kit's view of it."""

    def __init__(self, url, connection, mark="%s", timestamp="TIMESTAMP(6)"):
        self.url, self.connection, self.mark, self.timestamp = url, connection, mark, timestamp

    @property
    def db(self):
        return kit.database(self.url)

    def run(self, *statements):
        cursor = self.connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None

    def events(self, *rows, at="time"):
        """Put (id, at) rows into the table `events`, in place of those with the same id."""
        type_ = {"time": self.timestamp, "number": "BIGINT", "text": "VARCHAR(40)"}[at]
        self.run(f"CREATE TABLE IF NOT EXISTS events (id INT PRIMARY KEY, at {type_})")
        for id_, value in rows:
            self.run(f"DELETE FROM events WHERE id = {id_}")
            insert = f"INSERT INTO events VALUES ({id_}, {self.mark})"
            self.connection.cursor().execute(insert, [str(value) if isinstance(value, datetime) else value])


class Mongo:
    def __init__(self, url, database):
        self.url, self.database = url, database

    db = Sql.db

    def events(self, *rows, at="time"):
        for id_, value in rows:
            self.database.events.replace_one({"_id": id_}, {"id": id_, "at": value}, upsert=True)


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_server():
    with servers.mariadb() as url:
        yield url


@pytest.fixture(scope="session")
def mongodb_server():
    with servers.mongodb() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield Sql(f"{postgres_server}/postgres", connection)


@pytest.fixture
def mariadb(mariadb_server):
    name, port = f"shop{next(_numbers)}", urlsplit(mariadb_server).port
    sign_in = {"host": "127.0.0.1", "port": port, "user": "reader", "password": servers.PASSWORD}
    with pymysql.connect(
        **sign_in, autocommit=True, sql_mode="ALLOW_INVALID_DATES", ssl_disabled=True
    ) as connection:
        made = Sql(f"{mariadb_server}/{name}?ssl_disabled=true", connection, timestamp="DATETIME(6)")
        made.run(f"CREATE DATABASE {name}", f"USE {name}")
        yield made


@pytest.fixture
def sqlite(local):
    with closing(sqlite3.connect(local.root / "shop.db", isolation_level=None)) as connection:
        connection.execute("VACUUM")
        yield Sql("sqlite:///shop.db", connection, "?")


@pytest.fixture
def mongodb(mongodb_server):
    name = f"shop{next(_numbers)}"
    with pymongo.MongoClient(mongodb_server, uuidRepresentation="standard") as client:
        yield Mongo(f"{mongodb_server}/{name}", client[name])


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def sql(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mariadb", "sqlite", "mongodb"])
def source(request):
    return request.getfixturevalue(request.param)
