import random

import pytest
from ibis import _

import kit


def source(project, rows, **options):
    project.publish(
        "write",
        "raw.t",
        [dict(zip(("id", "shop", "n"), row, strict=True)) for row in rows],
        key="id",
        **options,
    )


def derive():
    """Two incremental layers. Gives the number of changed rows that the first one saw."""
    stage = kit.stage("staging/t")
    changed = stage.changes("raw.t")
    seen = changed.count().execute()
    stage.write("staging.t", changed.filter(_.n > 0), key="id", allow_empty=True)
    stage.publish()
    stage = kit.stage("curated/totals")
    totals = stage.changes("staging.t", by="shop").group_by("shop").agg(n=_.n.sum())
    stage.write("curated.totals", totals, allow_empty=True)
    stage.publish()
    return seen


@pytest.mark.parametrize("as_if_large", [False, True])
def test_updates_deletions_and_filtered_rows_reach_downstream(project, monkeypatch, as_if_large):
    if as_if_large:
        monkeypatch.setattr("kit.store.change.LARGE", -1000)
    source(project, [(1, "a", 1), (2, "a", 2), (3, "b", 3), (4, "c", 4), (5, "d", 5)])
    assert derive() == 5
    source(project, [(1, "a", 1), (2, "b", 2), (4, "c", -4), (5, "d", 5)])
    assert derive() == 2

    assert project.rows("staging.t") == [(1, "a", 1), (2, "b", 2), (5, "d", 5)]
    assert project.rows("curated.totals") == [("a", 1), ("b", 2), ("d", 5)]
    assert project.rows("staging.t", "id", "n", as_of=2) == [(id, id) for id in range(1, 6)]


def test_the_position_moves_only_with_a_publish(local):
    source(local, [(1, "a", 1)])
    derive()
    source(local, [(1, "a", 2)])
    kit.stage("staging/t").changes("raw.t")

    assert [derive(), derive()] == [1, 0]


def test_new_code_a_full_refresh_and_a_pruned_log_rebuild(local):
    source(local, [(1, "a", 1), (2, "a", 1), (3, "a", 1)])
    derive()
    local.notebook("staging/t", "changed = True")
    assert derive() == 3
    assert kit.stage("staging/t", full_refresh=True).changes("raw.t").count().execute() == 3
    local.configure_target(keep_days=0)
    source(local, [(1, "a", 1), (2, "a", 1)])
    assert derive() == 2
    assert local.rows("curated.totals") == [("a", 2)]


def test_a_change_in_a_joined_table_is_not_missed(project):
    source(project, [(1, "a", 1), (2, "b", 1)])
    for city in ("Oslo", "Lima"):
        project.publish("write", "raw.shops", [{"shop": "a", "city": city}], key="shop")
        stage = kit.stage("staging/t")
        stage.write("staging.t", stage.changes("raw.t").join(stage.table("raw.shops"), "shop"), key="id")
        stage.publish()

        assert project.rows("staging.t", "id", "city") == [(1, city)]


def test_two_changing_tables_pool_their_groups(project):
    for rows, cities in (([(1, "a", 1), (2, "b", 1)], "xy"), ([(1, "a", 2), (2, "b", 1)], "xz")):
        source(project, rows)
        project.publish(
            "write",
            "raw.shops",
            [{"shop": s, "city": c} for s, c in zip("ab", cities, strict=True)],
            key="shop",
        )
        stage = kit.stage("staging/t")
        joined = stage.changes("raw.t", by="shop").join(stage.changes("raw.shops", by="shop"), "shop")
        stage.write("staging.t", joined, key="id")
        stage.publish()

    assert project.rows("staging.t", "n", "city") == [(1, "z"), (2, "x")]


def test_a_table_added_later_gets_every_row(local):
    source(local, [(1, "a", 1), (2, "a", 1)])
    derive()
    stage = kit.stage("staging/t")
    stage.write("staging.late", stage.changes("raw.t").rename(number="id"), by="number")
    stage.publish()

    assert local.rows("staging.late", "number") == [(1,), (2,)]


def test_what_could_lose_rows_is_refused(local):
    source(local, [(1, "a", 1)])
    stage = kit.stage("staging/t")
    changed = stage.changes("raw.t")
    with pytest.raises(kit.ConfigError, match="mode="):
        stage.write("staging.t", changed.to_pandas())
    with pytest.raises(kit.ConfigError, match="does not keep"):
        stage.write("staging.t", changed.group_by("shop").agg(n=_.n.sum()))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_any_sequence_of_incremental_runs_equals_a_rebuild(project, seed):
    chance, model = random.Random(seed), {}
    for _round in range(5):
        for _write in range(chance.choice([1, 2])):
            mode = chance.choice(["merge", "merge", "replace"])
            rows = {
                id: (id, chance.choice(["a", "b", "c", None]), chance.randint(-1, 3))
                for id in chance.sample(range(9), 3)
            }
            model = model | rows if mode == "merge" else dict(list(model.items())[2:]) | rows
            source(project, (rows if mode == "merge" else model).values(), mode=mode)
        derive()

        kept = sorted(row for row in model.values() if row[2] > 0)
        totals = {shop: sum(n for _id, own, n in kept if own == shop) for _id, shop, _n in kept}
        assert (project.rows("staging.t"), dict(project.rows("curated.totals"))) == (kept, totals)


def shops(stage):
    return stage.table("raw.shops")


# Each expression over the changes by shop, and whether the changed shop alone is enough for it.
EXPRESSIONS = {
    "window within": (lambda t, stage: t.mutate(sum=t.n.sum().over(group_by="shop")), True),
    "lookup": (lambda t, stage: t.left_join(shops(stage), "shop").drop("id").distinct(), True),
    "lookup first": (lambda t, stage: shops(stage).join(t, "shop").order_by("n"), True),
    "union": (lambda t, stage: t.select("shop", "n").union(t.select("shop", n=t.id)), True),
    "window across": (lambda t, stage: t.mutate(share=t.n / t.n.sum()), False),
    "subquery": (lambda t, stage: t.filter(t.n >= t.n.mean()), False),
    "limit": (lambda t, stage: t.order_by("n").limit(2), False),
    "altered group": (lambda t, stage: t.mutate(shop=t.shop.upper()), False),
    "optional side": (lambda t, stage: shops(stage).left_join(t, "shop"), False),
    "self join": (lambda t, stage: t.semi_join(stage.table("raw.t").view(), [("id", "n")]), False),
    "other columns": (lambda t, stage: t.semi_join(t.view(), [("id", "n")]), False),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_groups_are_rewritten_alone_only_where_that_equals_a_rebuild(local, name):
    build, is_local = EXPRESSIONS[name]
    local.publish("write", "raw.shops", [{"shop": shop, "city": "Oslo"} for shop in "abc"])
    for n in (1, 3):
        source(local, [(1, "a", n), (2, "b", 2), (3, "c", 2)])
        stage = kit.stage("staging/t")
        stage.write("staging.t", build(stage.changes("raw.t", by="shop"), stage))
        stage.write("staging.rebuilt", build(stage.table("raw.t"), stage))
        receipt = stage.publish()

    assert local.rows("staging.t") == local.rows("staging.rebuilt")
    assert (receipt["staging.t"].received < receipt["staging.rebuilt"].received) == is_local
