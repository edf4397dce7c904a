import pytest

import kit
from kit.project.config import load_project
from kit.runs.graph import read_graph
from tests.runs.helpers import loader, model, runs


@pytest.fixture
def pipeline(local):
    for stage in ("raw/a", "raw/b", "staging/a", "staging/b", "curated/all", "explore/look"):
        local.notebook(stage, "pass")
    local.configure(stages={"staging/a": {"needs": ["raw/a"]}, "staging/b": {"needs": ["raw/b"]}})
    return local


def planned(*stages, **options):
    return list(kit.run(*stages, dry_run=True, **options).stages)


@pytest.mark.parametrize(
    ("stages", "options", "expected"),
    [
        ([], {}, "raw/a raw/b staging/a staging/b curated/all"),
        (["curated", "raw/b"], {}, "raw/b curated/all"),
        ([["staging/a", "raw"]], {}, "raw/a raw/b staging/a"),
        (["notebooks/raw/a.ipynb"], {"downstream": True}, "raw/a staging/a curated/all"),
        (["staging/b"], {"upstream": True}, "raw/b staging/b"),
        (["staging/b"], {"upstream": True, "downstream": True}, "raw/b staging/b curated/all"),
    ],
)
def test_selection(pipeline, stages, options, expected):
    assert planned(*stages, **options) == expected.split()


def test_a_dry_run_shows_the_plan_and_leaves_no_record(pipeline, capsys):
    planned("staging/a", upstream=True)
    assert "2. staging/a\n       after raw/a" in capsys.readouterr().out
    assert runs() == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"raw/a": {"needs": ["staging/a"]}}, "cycle: .*raw/a needs staging/a"),
        ({"raw/a": {"needs": ["raw/a"]}}, "cycle"),
        ({"raw/a": {"needs": ["raw/bb"]}}, "raw/a needs .*Did you mean raw/b"),
        ({"raw/c": {"retries": 1}}, "notebooks/raw/c.ipynb is missing"),
        ({"rwa/a": {"retries": 1}}, "Did you mean raw"),
        ({"raw/a": {"timeout": "soon"}}, "soon"),
    ],
)
def test_wrong_stage_settings_are_refused(pipeline, settings, message):
    pipeline.configure(stages=settings)
    with pytest.raises(kit.ConfigError, match=message):
        planned()


def test_a_wrong_name_is_refused(pipeline):
    with pytest.raises(kit.ConfigError, match="Did you mean staging/a"):
        planned("stagin/a")
    with pytest.raises(kit.ConfigError, match="explore/look"):
        planned("explore/look")


def test_modules_twins_checkpoints_and_shared_notebooks_are_not_stages(local):
    for notebook in ("raw/a", "raw/.ipynb_checkpoints/a-checkpoint", "raw/_draft", "raw/loader"):
        local.notebook(notebook, "pass")
    local.write("notebooks/raw/a.py", "# %%\npass\n")
    local.write("notebooks/raw/text.py", "# %%\npass\n")
    local.write("notebooks/raw/helpers.py", "def double(n):\n    return 2 * n\n")
    local.configure(stages={"raw/users": {"notebook": "notebooks/raw/loader.ipynb"}})
    assert planned() == ["raw/a", "raw/text", "raw/users"]


def test_a_damaged_notebook_is_named(local):
    local.write("notebooks/raw/a.ipynb", "<<<<<<< HEAD")
    with pytest.raises(kit.ConfigError, match=r"a\.ipynb cannot be read"):
        planned()


def needs():
    return {name: node.needs for name, node in read_graph(load_project()).items()}


OPEN = "import kit\nstage = kit.stage()\n"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["stage.table('raw.a')"], "raw/a"),
        (["stage.changes(name='RAW.A')", "stage.table('staging.peer')"], "raw/a staging/peer"),
        (["stage.sql('with b as (from raw.a) select * from b -- not raw.b')"], "raw/a"),
        (["SOURCE = 'raw.a'", "%matplotlib inline\nstage.table(SOURCE)\nstage"], "raw/a"),
        (["%%kit\n-- table: staging.x\nselect * from raw.b"], "raw/b"),
        (
            ["stage.table('raw.a')\nkit.connect().table('raw.b')\nkit.connect().table('curated.z')"],
            "raw/a raw/b",
        ),
        (["stage.table('raw.a')\nfrom lib.plain import double"], "raw/a"),
        # It may read anything, so it waits for the layers before it.
        (["for name in 'ab': stage.table(f'raw.{name}')"], "raw/a raw/b"),
        (["name = 'raw.a'\nname = 'raw.b'\nstage.table(name)"], "raw/a raw/b"),
        (["stage.table('staging.peer')\nhelp_with(stage)"], "raw/a raw/b staging/peer"),
        (["stage.table('raw.a')\nread = stage.table"], "raw/a raw/b"),
        (["stage.table('raw.a')\nimport lib.outer"], "raw/a raw/b"),
        (["stage.table('raw.a')\n%run other.ipynb"], "raw/a raw/b"),
        (["stage.table('raw.a')", "%%time\nstage.table('raw.b')"], "raw/a raw/b"),
        (["stage.table('raw.a')", "def broken(:"], "raw/a raw/b"),
        (["stage.load('staging.x', kit.files('made/by/raw.csv'))"], "raw/a raw/b"),
    ],
)
def test_a_notebook_waits_for_the_writers_of_what_it_may_read(local, cells, expected):
    loader(local, "raw/a")
    loader(local, "raw/b")
    model(local, "staging/peer", "select 1 as id")
    model(local, "curated/z", "select 1 as id")
    local.write("lib/plain.py", "def double(n): return 2 * n")
    local.write("lib/outer.py", "from . import inner")
    local.write("lib/inner.py", "import kit\nrows = kit.connect().table('raw.b')")
    local.notebook("staging/x", OPEN, *cells)
    assert needs()["staging/x"] == expected.split()


def test_models_in_subfolders_are_ordered_within_a_layer_and_selected_by_folder(local):
    loader(local, "raw/a")
    local.notebook("raw/any", OPEN + "stage.load(f'raw.{name}', [])")
    model(local, "staging/shop/a", "select * from staging.z")
    model(local, "staging/shop/deep/b", "-- table: staging.z", "select * from raw.a")
    model(local, "staging/c", "select * from raw.made_by_any")
    model(local, "staging/d", "-- references: id -> staging.a.id", "select 1 as id")
    model(local, "staging/e", "-- references: id -> curated.f.id", "select 1 as id")
    model(local, "curated/f", "select 1 as id")
    for ignored in ("staging/_old/x", "staging/.hidden/x", "staging/shop/_x"):
        model(local, ignored, "nonsense")
    local.configure(stages={"staging/shop/a": {"needs": ["staging/c"]}})

    assert needs() == {
        "raw/a": [],
        "raw/any": [],
        "staging/shop/a": ["staging/c", "staging/shop/deep/b"],
        "staging/shop/deep/b": ["raw/a"],
        "staging/c": ["raw/any"],
        "staging/d": ["staging/shop/a"],
        "staging/e": [],
        "curated/f": [],
    }
    assert planned("staging/shop") == ["staging/shop/deep/b", "staging/shop/a"]
    assert planned("raw/a", downstream=True) == [
        "raw/a",
        "staging/shop/deep/b",
        "staging/shop/a",
        "staging/d",
    ]


def test_a_cycle_and_a_clash_of_names_are_shown(local):
    model(local, "staging/a", "select * from staging.b")
    second = model(local, "staging/b", "select * from staging.a")
    with pytest.raises(
        kit.ConfigError, match=r"cycle: .*staging/a reads staging\.b from staging/b"
    ) as raised:
        planned()
    assert "staging/b reads staging.a from staging/a" in str(raised.value)
    second.unlink()
    twin = model(local, "staging/other/a", "select 1 as id")
    with pytest.raises(kit.ConfigError, match=r"staging/a and staging/other/a both write staging\.a"):
        planned()
    twin.unlink()
    local.notebook("staging/a", "pass")
    with pytest.raises(kit.ConfigError, match="would both be the stage staging/a"):
        planned()
