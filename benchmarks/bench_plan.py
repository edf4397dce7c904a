"""`kit plan` after an edit to one leaf of 100 SQL models, beside a full build of them."""

import json
import sys

from benchmarks.bench_models import kit_project
from benchmarks.harness import Result, measure

KIT = (sys.executable, "-m", "kit")


def run(work, scale):
    for rows in (100, int(100_000 * scale)):
        models = {"raw.base": f"-- key: id\nselect i as id, 0 as n from range({rows}) r(i)"} | {
            f"staging.m{n}": f"-- key: id\nselect id, n + 1 as n from {f'staging.m{n - 10}' if n > 10 else 'raw.base'}"
            for n in range(1, 100)
        }
        folder = kit_project(work / f"plan-{rows}", models)
        build = measure(*KIT, "run", cwd=folder)
        leaf = folder / "notebooks/staging/m99.sql"
        leaf.write_text(leaf.read_text().replace("n + 1", "n + 2"))
        plan = measure(*KIT, "plan", "--json", cwd=folder)
        tables = json.loads(plan.output)["tables"]
        assert {name: table["columns"] for name, table in tables.items()} == {"staging.m99": {"n": rows}}
        yield Result(
            f"Plan for one leaf of 100 SQL models, {rows:,} rows each", plan, "a full build", build, 5
        )
