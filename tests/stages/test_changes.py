import random
import subprocess
import sys

import pytest
from ibis import _

import kit
from tests.support import snowflake_if_slow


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


def test_an_aggregate_over_changed_keys_has_whole_totals(project):
    for rows in ([(1, "a", 1), (2, "a", 2), (3, "b", 3)], [(1, "a", 10), (2, "a", 2), (3, "b", 3)]):
        source(project, rows)
        stage = kit.stage("staging/t")
        totals = stage.changes("raw.t").group_by("shop").agg(n=_.n.sum())
        stage.write("staging.merged", totals, key="shop", mode="merge")
        stage.write("staging.replaced", totals)
        receipt = stage.publish()

    assert project.rows("staging.merged") == project.rows("staging.replaced") == [("a", 12), ("b", 3)]
    assert receipt["staging.merged"].received == receipt["staging.replaced"].received == 1


def test_an_append_over_changes_adds_each_change_once(project):
    for rows in ([(1, "a", 1), (2, "a", 1)], [(1, "a", 2), (2, "a", 1)], [(1, "a", 2), (2, "a", 1)]):
        source(project, rows)
        project.notebook("staging/t", f"edited = {rows}")
        stage = kit.stage("staging/t")
        stage.write("staging.log", stage.changes("raw.t").select("id", "n"), mode="append")
        stage.publish()

    assert project.rows("staging.log") == [(1, 1), (1, 2), (2, 1)]


def scored(stage, table="staging.t", rate=1):
    """Changes that go through pandas. Gives the number of rows that it was handed."""
    changed = stage.changes("raw.t").to_pandas()
    stage.write(table, changed.assign(n=changed.n * rate), key="id", mode="merge")
    return len(changed)


def score(**options):
    stage = kit.stage("staging/t", **options)
    handed = scored(stage, rate=options.get("params", {}).get("rate", 1))
    stage.publish()
    return handed


def test_a_frame_of_changes_never_closes_or_deletes_the_other_rows(local):
    source(local, [(1, "a", 1)])
    stage = kit.stage("staging/t")
    changed = stage.changes("raw.t").to_pandas()

    with pytest.raises(kit.ConfigError, match="mode="):
        stage.write("staging.t", changed)
    with pytest.raises(kit.ConfigError, match="mode="):
        stage.load("staging.t", changed.to_dict("records"), key="id")
    with pytest.raises(kit.ConfigError, match="deletes=False"):
        stage.history("staging.h", changed, key="id")


def test_frames_get_every_row_again_when_a_parameter_or_a_module_changes(local):
    source(local, [(1, "a", 1), (2, "a", 2)])
    local.notebook("staging/t", "from lib import money")
    local.write("lib/money.py", "RATE = 1")
    handed = [score(), score(), score(params={"rate": 3}), score(params={"rate": 3})]
    local.write("lib/money.py", "RATE = 2")

    assert [*handed, score(params={"rate": 3})] == [2, 0, 2, 0, 2]
    assert local.rows("staging.t", "n") == [(3,), (6,)]


def test_frames_get_every_row_again_when_a_file_or_a_variable_that_the_code_names_changes(local, monkeypatch):
    source(local, [(1, "a", 1), (2, "a", 2)])
    local.notebook("staging/t", 'rates = read("config/rates.json")\nregion = os.environ["REGION"]')
    handed = []
    for rate, region in ((1, "eu"), (1, "eu"), (2, "eu"), (2, "us"), (2, "us")):
        local.write("config/rates.json", str(rate))
        monkeypatch.setenv("REGION", region)
        handed.append(score())

    assert handed == [2, 0, 2, 2, 0]


def test_frames_get_every_row_again_when_a_table_that_they_look_up_changes(local):
    source(local, [(1, "a", 1), (2, "b", 2)])
    handed = []
    for rate in (1, 1, 10):
        local.publish("write", "raw.rates", [{"rate": rate}])
        stage = kit.stage("staging/t")
        handed.append(scored(stage, rate=stage.table("raw.rates").rate.max().execute()))
        stage.publish()

    assert (handed, local.rows("staging.t", "n")) == ([2, 0, 2], [(10,), (20,)])


SCRIPT = """
import kit
stage = kit.stage("staging/t")
changed = stage.changes("raw.t").to_pandas()
"""


@pytest.mark.slow  # four processes
@pytest.mark.parametrize("program", [[], ["-m", "IPython"]], ids=["script", "live cells"])
def test_frames_follow_the_code_that_really_ran(local, program):
    source(local, [(1, "a", 1), (2, "a", 2)])
    for rate in (1, 5):
        ending = (
            f'changed.n *= {rate}; stage.write("staging.t", changed, key="id", mode="merge"); stage.publish()'
        )
        given = ["-c", SCRIPT + ending] if program else [local.write("job.py", SCRIPT + ending)]
        subprocess.run([sys.executable, *program, *given], check=True)

    assert local.rows("staging.t", "n") == [(5,), (10,)]


def test_changes_count_as_read_only_by_the_tables_that_committed_them(project):
    def night(fails):
        stage = kit.stage("staging/t")
        scored(stage, "staging.first")
        stage.publish()
        if fails:
            with pytest.raises(kit.ConfigError):
                stage.write("staging.t", stage.changes("raw.t").to_pandas(), key="nothing", mode="merge")
        else:
            scored(stage)
        stage.publish()

    for n, fails in enumerate([True, False, True, False]):
        source(project, [(1, "a", n // 2), (2, "a", 7)])
        night(fails)

    assert project.rows("staging.t") == project.rows("staging.first") == project.rows("raw.t")


def test_a_frame_gets_every_row_after_a_drop_and_loses_deleted_ones_on_a_full_refresh(project):
    source(project, [(1, "a", 1), (2, "a", 2)])
    score()
    assert project.cli("drop", "staging.t", "--yes")[0] == 0
    assert score() == 2
    source(project, [(2, "a", 2)])

    assert (score(full_refresh=True), project.rows("staging.t")) == (1, [(2, "a", 2)])


def test_a_merge_into_a_table_that_missed_earlier_changes_is_refused(local):
    source(local, [(1, "a", 1), (2, "a", 2)])
    score()
    source(local, [(1, "a", 5), (2, "a", 2)])

    with pytest.raises(kit.ConfigError, match="full-refresh"):
        scored(kit.stage("staging/t"), "staging.late")


def test_a_rollback_cascades_through_pandas(local):
    for n in (1, 2):
        source(local, [(1, "a", n)])
        last = kit.connect().catalog().head
        stage = kit.stage("staging/t")
        stage.write("staging.t", stage.table("raw.t").to_pandas(), key="id")
        stage.publish()

    assert local.cli("rollback", last, "--cascade", "--yes")[0] == 0
    assert local.rows("staging.t") == [(1, "a", 1)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
@snowflake_if_slow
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


EXPRESSIONS = {
    "window within": (lambda t, stage: t.mutate(sum=t.n.sum().over(group_by="shop")), "incremental"),
    "lookup": (lambda t, stage: t.left_join(shops(stage), "shop").drop("id").distinct(), "incremental"),
    "lookup first": (lambda t, stage: shops(stage).join(t, "shop").order_by("n"), "incremental"),
    "union": (lambda t, stage: t.select("shop", "n").union(t.select("shop", n=t.id)), "incremental"),
    "window across": (lambda t, stage: t.mutate(share=t.n / t.n.sum()), "rebuilt"),
    "subquery": (lambda t, stage: t.filter(t.n >= t.n.mean()), "rebuilt"),
    "limit": (lambda t, stage: t.order_by("n", "id").limit(2), "rebuilt"),
    "altered group": (lambda t, stage: t.mutate(shop=t.shop.upper()), "incremental"),
    "optional side": (lambda t, stage: shops(stage).left_join(t, "shop"), "incremental"),
    "self join": (lambda t, stage: t.semi_join(stage.table("raw.t").view(), [("id", "n")]), "incremental"),
    "other columns": (lambda t, stage: t.semi_join(t.view(), [("id", "n")]), "incremental"),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_over_changes_means_the_whole_table(local, name):
    build, refresh = EXPRESSIONS[name]
    local.publish("write", "raw.shops", [{"shop": shop, "city": "Oslo"} for shop in "abc"])
    for n in (1, 3):
        source(local, [(1, "a", n), (2, "b", 2), (3, "c", 2)])
        stage = kit.stage("staging/t")
        stage.write("staging.t", build(stage.changes("raw.t", by="shop"), stage))
        stage.write("staging.rebuilt", build(stage.table("raw.t"), stage).to_pyarrow())
        receipt = stage.publish()

    assert local.rows("staging.t") == local.rows("staging.rebuilt")
    assert receipt["staging.t"].refresh == refresh
