"""Change the inputs and the queries at random, refresh, and compare each table with plain DuckDB.

`python -m tests.query.differential FIRST_SEED SEEDS` plays longer than the test suite does.
"""

import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow as pa

import kit
from tests.query.queries import TABLES, make_query
from tests.support import Project, expect

COLUMNS = ["id", "k", "g", "v"]
SMALL = 400  # a query with more rows than this is replaced, as joins of joins grow quickly


class Game:
    def __init__(self, project, seed, models=4):
        self.project, self.chance = project, random.Random(seed)
        self.refreshes, self.commits, self.wide, self.widened = Counter(), [], set(), False
        self.oracle = duckdb.connect(config={"threads": 1})
        self.oracle.execute("create schema raw; create schema staging")
        self.rows = {f"raw.{name}": [self.row(id) for id in range(8)] for name in "abc"}
        project.configure(project={"max_quarantine": 1.0})
        project.suite(
            "raw.b",
            expect("expect_column_values_to_not_be_in_set", column="v", value_set=[5], on_fail="quarantine"),
        )
        for table in self.rows:
            self.store(table)
        stage = kit.stage("raw/va")
        stage.view("raw.va", stage.sql("select id, k, g, v from raw.a where v <> 3"))
        stage.publish()
        self.copy_inputs()
        self.queries = {}
        for number in range(models):
            self.edit(f"staging.m{number}")

    def row(self, id):
        values = {"k": [0, 1, 2, 3, 4], "g": "abc", "v": [1, 2, 3, 4, 5], "note": "xyz"}
        return {"id": id} | {name: self.chance.choice([None, *some]) for name, some in values.items()}

    def store(self, table):
        number = pa.float64() if table in self.wide else pa.int64()
        schema = pa.schema(
            {"id": pa.int64(), "k": pa.int64(), "g": pa.string(), "v": number, "note": pa.string()}
        )
        stage = kit.stage(table.replace(".", "/"))
        rows = pa.Table.from_pylist(self.rows[table], schema)
        stage.write(table, rows, key="id" if TABLES[table] else None, allow_empty=True)
        self.commits.append(stage.publish().commit)

    def change(self):
        chance = self.chance
        table = chance.choice(sorted(self.rows))
        rows = self.rows[table]
        for _ in range(chance.choice([1, 1, 2, 4])):
            free = chance.choice(sorted(set(range(14)) - {row["id"] for row in rows}) or [None])
            action = chance.choice(["insert", "update", "update", "delete", "move", "note", "repeat"])
            at = chance.randrange(len(rows)) if rows else None
            if at is None or (action == "insert" and free is not None):
                rows.append(self.row(free))
            elif action == "delete":
                del rows[at]
            elif action == "move" and free is not None:
                rows[at] = rows[at] | {"id": free}
            elif action == "repeat" and not TABLES[table] and len(rows) < 14:
                rows.append(dict(rows[at]))
            else:
                name = "note" if action == "note" else chance.choice(COLUMNS[1:])
                rows[at] = rows[at] | {name: self.row(0)[name]}
        if chance.random() < 0.02:
            self.wide, self.widened = self.wide ^ {table}, True
        expires = chance.random() < 0.03
        self.project.configure_target(keep_days=0 if expires else 7)
        self.store(table)
        self.project.configure_target(keep_days=7)
        if chance.random() < 0.05 and not expires:
            code, said = self.project.cli("rollback", self.commits[-1], "--yes")
            assert code == 0, said

    def copy_inputs(self):
        connection = kit.connect()
        for table in TABLES:
            self.oracle.register("given", connection.table(table).select(COLUMNS).to_pyarrow())
            self.oracle.execute(f"create or replace table {table} as from given")

    def edit(self, model):
        earlier = {name: query.keyed for name, query in self.queries.items() if name < model}
        while True:
            query = make_query(self.chance, TABLES | earlier, self.chance.choice([1, 1, 2, 2, 3]))
            if self.expected(model, query).total() <= SMALL:
                break
        # A later model may have this one's key for its own.
        query.keyed = query.keyed and self.chance.random() < 0.7
        self.queries[model] = query
        for later in [name for name in self.queries if name > model and model in self.queries[name].sql]:
            self.edit(later)

    def expected(self, model, query):
        self.oracle.execute(f"create or replace table {model} as {query.sql}")
        return Counter(self.oracle.execute(f"from {model}").fetchall())

    def step(self):
        """Each model is one refresh, and one comparison."""
        chance = self.chance
        for _ in range(chance.choice([0, 1, 2, 2, 3, 4])):
            self.change()
        self.copy_inputs()
        if chance.random() < 0.15:
            self.edit(chance.choice(sorted(self.queries)))
        stage, receipts = kit.stage("staging/models"), {}
        for model, query in self.queries.items():
            stage.write(model, stage.sql(query.sql), key="id" if query.keyed else None, allow_empty=True)
            if chance.random() < 0.3:  # or the next model reads this one's draft
                receipts |= stage.publish().tables
        receipts |= stage.publish().tables
        connection = kit.connect()
        for model, query in self.queries.items():
            receipt = receipts[model]
            found = Counter(connection.warehouse.rows(f"select id, k, g, v from {model}"))
            assert found == self.expected(model, query), (
                "other rows",
                receipt.refresh,
                receipt.reason,
                query,
            )
            assert receipt.rows == found.total()
            if query.provable and receipt.refresh == "rebuilt":
                expected = ("new table", "query changed", "no longer kept", "large change")
                expected += ("sum of floats", "the columns of") if self.widened else ()
                assert any(words in receipt.reason for words in expected), (receipt.reason, query)
            self.refreshes[receipt.refresh] += 1


def play(project, seed, rounds, models=4):
    game = Game(project, seed, models)
    for _ in range(rounds):
        game.step()
    return game.refreshes


if __name__ == "__main__":
    first, seeds = map(int, sys.argv[1:])
    total = Counter()
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder))
            os.chdir(folder)
            total += play(project, seed, rounds=10, models=10)
        print(seed, total.total(), dict(total), flush=True)
