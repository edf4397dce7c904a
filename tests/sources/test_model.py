"""After any sequence of changes at a source, an incremental table equals a fresh load, but for hard deletes."""

import os
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import kit

SEEDS = range(int(os.environ.get("KIT_MODEL_SEEDS", "1")))
LOADS, MINUTE, FAR = 5, timedelta(minutes=1), datetime(2062, 1, 1)


class Shop:
    """Orders stamped by a local clock that is hours behind UTC. Each change has a version of its own."""

    def __init__(self, seed, changes):
        self.random, self.changes = Random(seed), changes
        self.clock = datetime.now(UTC).replace(tzinfo=None, microsecond=0) - timedelta(hours=11)
        self.rows, self.deleted, self.version = {}, set(), 0
        for _ in range(12):
            self.insert()

    def change(self):
        """Every kind of change, twice, in any order."""
        for change in self.random.sample(self.changes * 2, len(self.changes) * 2):
            self.clock += self.random.choice([0, 1, 5]) * MINUTE
            change(self)

    def put(self, id_, at, state="open"):
        self.version += 1
        self.rows[id_] = {"id": id_, "at": at, "state": state, "version": self.version}

    def any_id(self):
        return self.random.choice(sorted(self.rows))

    def insert(self):
        self.put(self.version, self.clock)

    def update(self):
        self.put(self.any_id(), self.clock)

    def commit_late(self):
        self.put(self.version, self.clock - self.random.randrange(55) * MINUTE)

    def leave_the_filter(self):
        self.put(self.any_id(), self.clock, self.random.choice(["closed", None]))

    def mistype_a_year(self):
        self.put(self.any_id(), FAR)

    def correct_a_year(self):
        self.put(max(self.rows, key=lambda id_: self.rows[id_]["at"]), self.clock)

    def set_a_time_back(self):
        self.put(self.any_id(), self.clock - self.random.randrange(55) * MINUTE)

    def delete(self):
        self.deleted.add(self.rows.pop(self.any_id())["id"])

    def expected(self):
        return sorted((row["id"], row["version"]) for row in self.rows.values() if row["state"] == "open")


FORWARD = [Shop.insert, Shop.update, Shop.commit_late, Shop.leave_the_filter, Shop.delete]
YEARS = [Shop.mistype_a_year, Shop.correct_a_year]


def holds(project, shop, serve, source):
    for _ in range(LOADS):
        serve(list(shop.rows.values()))
        project.load("raw.orders", source)
        stored = project.rows("raw.orders", "id", "version")
        assert [row for row in stored if row[0] not in shop.deleted] == (expected := shop.expected())
        shop.change()
    project.load("raw.fresh", source)
    assert project.rows("raw.fresh", "id", "version") == expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("windows", [False, True], ids=["since", "windows"])
def test_an_api(local, server, seed, windows):
    shop = Shop(seed, FORWARD if windows else FORWARD + YEARS)

    def serve(rows):
        records = [row | {"at": row["at"].isoformat()} for row in rows]

        def answer(request):
            low, high = (request.query.get(name, end)[:19] for name, end in (("from", "0"), ("to", "9")))
            page = int(request.query["page"])
            return [record for record in records if low <= record["at"] < high][page * 10 - 10 : page * 10]

        server.routes["/orders"] = answer

    steps = {"start": shop.clock - 60 * MINUTE, "step": "1h", "end_param": "to"} if windows else {}
    orders = kit.api(server.url).stream(
        "orders",
        key="id",
        paging=kit.paging.page(),
        cursor=kit.cursor("at", param="from", **steps),
        where=lambda order: order["state"] == "open",
    )
    holds(local, shop, serve, orders)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "windows"), [("postgres", False), ("postgres", True), ("sqlite", False)])
def test_a_sql_table(local, request, kind, seed, windows):
    shop = Shop(seed, [*FORWARD, Shop.set_a_time_back, *([] if windows else YEARS)])
    sql = request.getfixturevalue(kind)
    sql.run("CREATE TABLE orders (id INT PRIMARY KEY, at TIMESTAMP, state TEXT, version INT)")

    def serve(rows):
        sql.run("DELETE FROM orders")
        sql.connection.cursor().executemany(
            f"INSERT INTO orders VALUES ({', '.join([sql.mark] * 4)})",
            [(row["id"], str(row["at"]), row["state"], row["version"]) for row in rows],
        )

    steps = {"start": shop.clock - 60 * MINUTE, "step": "1h"} if windows else {}
    holds(
        local, shop, serve, sql.db.table("orders", cursor=kit.cursor("at", **steps), where="state = 'open'")
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_collection(local, mongodb, seed):
    def serve(rows):
        mongodb.database.orders.delete_many({})
        mongodb.database.orders.insert_many([{"_id": row["id"]} | row for row in rows])

    orders = mongodb.db.table("orders", cursor=kit.cursor("at"), where={"state": "open"})
    holds(local, Shop(seed, [*FORWARD, *YEARS, Shop.set_a_time_back]), serve, orders)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("key", ["id", None])
def test_files(local, seed, key):
    """Files arrive in any order, share keys, and are rewritten. The later name wins a key."""
    random, files, orders = Random(seed), {}, kit.files("inbox/*.csv", key=key)
    for version in range(100, 100 + LOADS + 2):
        for day in random.sample(range(7, 13), 2):
            files[day] = [
                (id_, version * 100 + day) for id_ in random.sample(range(10), random.randint(1, 4))
            ]
            local.write(
                f"inbox/day-{day}.csv", "".join(f"{a},{b}\n" for a, b in [("id", "version"), *files[day]])
            )
        local.load("raw.orders", orders)
        rows = [row for day in sorted(files) for row in files[day]]
        assert local.rows("raw.orders") == sorted(dict(rows).items() if key else rows)
    local.load("raw.fresh", orders)
    assert local.rows("raw.fresh") == local.rows("raw.orders")
