"""What is read from a model's or a notebook's text, without running it."""

import pytest

import kit
from kit.project.config import load_project
from kit.stages.models import parse_model
from kit.stages.scanning import project_modules, scan


def test_no_setting_in_the_header_passes_for_a_comment(local):
    text = "/* Orders.\n-- kind: view\n*/\n-- Reads raw/*\n-- key : id\n-- Mode: merge\n/* Two */ select\n1 as id"
    model = parse_model(load_project(), text, "a.sql")

    assert (model.kind, model.options) == ("table", {"key": ["id"], "mode": "merge"})
    assert (model.lines, model.line_with("select")) == ({"key": 5, "mode": 6}, 7)


@pytest.mark.parametrize("jinja", ["{{ ref('orders') }}", "raw.o {% if x %} where y {% endif %}"])
def test_jinja_is_refused_by_name(local, jinja):
    with pytest.raises(kit.ConfigError, match=r"line 2: .* no Jinja"):
        parse_model(load_project(), f"select id\nfrom {jinja}", "a.sql").reads(["raw"])


def test_a_cell_of_a_python_file_may_hold_its_sql_in_comments(local):
    local.write(
        "notebooks/staging/a.py",
        "# %%\nimport kit\nstage = kit.stage()\n\n"
        "# %%\n# %%kit\n# -- table: staging.a\n#\n# select id + 1 as id\n#   from raw.a\n\n"
        "# %%\nstage.publish()\n",
    )
    project = load_project()

    assert scan(project, "staging/a", project.notebook("staging/a")).writes == {"staging.a"}
    assert kit.testing.run("staging/a", {"raw.a": [{"id": 1}]})["staging.a"].id.to_list() == [2]


def test_modules_are_found_however_a_notebook_loads_them(local):
    used = ["lib/ran.py", "lib/named.py", "src/packaged.py", "tools/py/added.py", "notebooks/above.py"]
    for name in (*used, "lib/unused.py"):
        local.write(name, "RATE = 1")
    local.notebook(
        "staging/a",
        "%run -i ../../lib/ran.py",
        "sys.path.insert(0, str(root / 'tools' / 'py'))\nsys.path.append('..')",
        "import added, above, packaged\nimportlib.import_module('lib.named')",
    )
    project = load_project()

    assert {project.relative(file) for file in project_modules(project, project.notebook("staging/a"))} == {
        *used
    }


def test_a_table_named_without_its_layer_gets_that_advice(local):
    local.write("notebooks/staging/a.sql", "select id\nfrom orders")

    with pytest.raises(kit.KitError, match=r"line 2: There is no table or CTE 'orders'.*layer\.table"):
        kit.testing.run("staging/a", {"raw.orders": [{"id": 1}]})


@pytest.mark.parametrize("value", ["NO", "0123", "12:30"])
def test_a_default_that_yaml_would_change_needs_quotes(local, value):
    project = load_project()

    assert parse_model(project, f"-- params: a: '{value}'\nselect :a", "a.sql").defaults == {"a": value}
    with pytest.raises(kit.ConfigError, match=f"line 1: YAML reads {value} as"):
        parse_model(project, f"-- params: a: {value}\nselect :a", "a.sql")
