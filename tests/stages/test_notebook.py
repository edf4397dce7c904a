"""What a person sees in a notebook."""

import re
from decimal import Decimal

import ibis
import nbformat
import pytest
from nbclient import NotebookClient

import kit
from kit.project.config import load_project
from kit.runs.records import find_run


def test_a_returned_table_shows_rows_types_and_its_draft_with_one_query(project, monkeypatch):
    stage = kit.stage("raw/shop")
    table = stage.load("raw.orders", [{"id": n, "note": f"<i>{n}"} for n in range(29)], key="id")
    asked, arrow = [], stage.warehouse.arrow
    monkeypatch.setattr(stage.warehouse, "arrow", lambda sql: asked.append(sql) or arrow(sql))

    assert isinstance(table, ibis.Table)
    assert "29 inserted" in repr(table)
    assert "note string" in repr(table)
    assert not asked

    page = table._repr_mimebundle_()["text/html"]
    assert (len(asked), page.count("&lt;i&gt;"), "int64" in page, "9 inserted" in page) == (1, 5, True, True)
    assert not stage._workspace.fetched

    stage.publish()
    assert "drafted" not in repr(table)
    assert "cannot be read" in kit.pick(table, n=("note", "int"))._repr_mimebundle_()["text/html"]
    assert "nothing drafted" in repr(stage.publish())


def test_decimals_reach_pandas_exactly(project):
    project.load("raw.prices", [{"id": 1, "price": Decimal("12345678901234567.10")}, {"id": 2}], key="id")
    prices = kit.connect().table("raw.prices").order_by("id")

    assert prices.to_pandas().price.tolist() == [Decimal("12345678901234567.10"), None]
    assert prices.price.max().execute() == Decimal("12345678901234567.10")


def test_a_run_keeps_no_rows_of_a_table_that_ends_a_cell(local):
    cells = (
        "import kit\nstage = kit.stage()",
        "stage.load('raw.t', [{'a': 'pri' + 'vate'}])",
        "stage.table('raw.t').a",
        "stage.publish()",
    )
    local.notebook("raw/t", *cells)
    kit.run(quiet=True)

    run = find_run(load_project(), "last")
    kept = (local.root / run.folder / run.stages["raw/t"].notebook).read_text()
    assert "1 inserted" in kept
    assert "private" not in kept


def test_mistakes_and_interrupts_are_told_in_a_few_lines(local):
    cells = [
        "import kit, signal\nfrom ibis import _ as col\nstage = kit.stage('raw/shop')",
        "t = stage.load('raw.orders', [{'id': 1, 'doc': {'a': 1}, 'points': 2}])",
        "t.filter(t.id > 0).pionts",
        "t['pionts']",
        "t.filter(col.pionts > 1)",
        "t.select('pionts')",
        "t.group_by('pionts').count()",
        "stage.load('raw.slow', (signal.raise_signal(signal.SIGINT) for _ in range(9)))",
        "None.pionts",
        "stage.write('raw.picked', kit.pick(t, b='doc.b'))\nstage.check()",
        "stage = kit.stage('raw/shop')\nt = stage.load('raw.orders', [{'points': n} for n in range(30)])",
        "t.to_panda()",
        "t.order_by(col.points.desc()).head(7)",
        "t.points.sum()",
        "t.points.desc()",
        "import ibis\nibis.memtable({'a': [1]})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True, timeout=100).execute()

    *mistyped, interrupted, other, checked, again = (cell.outputs[0] for cell in notebook.cells[2:-5])
    method, top, total, sort_key, foreign = (cell.outputs[0] for cell in notebook.cells[-5:])
    for output in mistyped:
        assert len(output.traceback) == 2
        assert "Did you mean points?" in output.traceback[1]
    assert len(interrupted.traceback) == 3
    assert "raw/shop still has drafted: raw.orders." in interrupted.traceback[2]
    assert re.search("Traceback.*NoneType", "".join(other.traceback), re.DOTALL)
    assert "found b (doc.b) in no row" in checked.data["text/plain"]
    assert "drops its unpublished drafts: raw.picked." in again.text
    assert "Did you mean to_pandas?" in method.traceback[1]
    assert re.findall(r">(\d+)</td>", top.data["text/html"]) == [str(n) for n in range(29, 22, -1)]
    assert ">435</td>" in total.data["text/html"]
    assert sort_key.output_type == "execute_result"
    assert "InMemoryTable" in foreign.data["text/plain"]


def test_a_mistyped_column_in_sql_suggests_the_nearest(project):
    project.load("raw.orders", [{"id": 1, "points": 2}], key="id")

    with pytest.raises(kit.KitError, match="Did you mean points"):
        kit.connect().sql("select b.pionts from raw.orders a join raw.orders b using (id)")
