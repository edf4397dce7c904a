"""What the fork server does once, so that a run forked from it starts in milliseconds."""

import gc
from importlib import import_module

import duckdb
import ibis

from kit.query.translate.sql import translate
from kit.runs.execution import ENGINE_IMPORTS
from kit.runs.notebooks.kernel import WARM
from kit.stages import derived

OURS = ("tests.proof.runs", "tests.proof.reader", "tests.proof.sabotage")

for module in (
    *WARM,
    *ENGINE_IMPORTS["snowflake"],
    "kit.sources.rest.load",
    "kit.gates.judging",
    "kit.query.incremental",
    *OURS,
):
    import_module(module)
derived.SMALL = 0  # so that faults strike incremental refresh on Snowflake too
table = ibis.table({"n": "int64"}, "t")
ibis.to_sql(table.filter(table.n > 1).group_by("n").agg(m=table.n.sum()), dialect="duckdb")
translate("SELECT MAX(n) AS n FROM raw.t", "duckdb", "duckdb", lambda name: {"n": "int64"})
duckdb.default_connection().close()  # its threads would not survive a fork
gc.freeze()
