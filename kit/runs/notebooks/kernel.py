"""The program that becomes a stage's kernel, or, with `fork`, forks one for each line of its input.

It tells the runner of each kernel and each secret with a JSON line on its output. When its input
closes, the runner has gone, and it ends every process that it started.
"""

import gc
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import psutil

from kit.project import secrets
from kit.project.system import collector_paused, kill_tree, replace_file
from kit.runs.execution import ENGINE_IMPORTS
from kit.runs.records import failure_of

FAILURE_SUFFIX = ".failure"
# Imports only: a connection or a thread pool would not survive a fork.
WARM = (
    "duckdb",
    "ibis",
    "pyarrow.parquet",
    "kit.stages",
    "kit.query.backend",
    "kit.query.analysis.plan",
    "kit.query.incremental",
    "kit.query.pick",
    "kit.query.translate.binder",
    "kit.query.translate.compiler",
    "kit.query.translate.parameters",
    "kit.stages.replacement",
    "kit.engines.ibis_internals",
    "ibis.backends.sql.compilers",
    "kit.engines.duckdb.warehouse",
)
WARM_LATER = ("pandas",)  # slow, and not every stage needs it, so the first does not wait for it


def main(folder: str, mode: str, engine: str) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)

    def tell(**news: Any) -> None:
        os.write(answers, json.dumps(news).encode() + b"\n")

    def outlive_nobody() -> None:
        requests.read()
        shutil.rmtree(folder, ignore_errors=True)
        kill_tree(psutil.Process())

    secrets.listeners.append(lambda value: tell(secret=value))
    if mode != "fork":
        threading.Thread(target=outlive_nobody, daemon=True).start()
        _serve(folder, tell)
    _warm("kit.runs.notebooks.ipykernel_adapter", *WARM, *ENGINE_IMPORTS[engine])
    with suppress(Exception):  # its import opened one, with threads; DuckDB opens another on demand
        sys.modules["duckdb"].default_connection().close()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while requests.readline():
        if os.fork() == 0:
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if "numpy.random" in sys.modules:
                sys.modules["numpy.random"].seed()
            _serve(folder, tell)
        _warm(*WARM_LATER)
    outlive_nobody()


def _warm(*modules: str) -> None:
    with collector_paused():
        for module in modules:
            with suppress(Exception):  # the stage that needs it will say what is wrong
                import_module(module)
        gc.freeze()  # or each child's collector would copy every page


def _rehearse(shell: Any) -> None:
    """Pay for first calls, and for the pages that they copy, while the stage before this one still runs."""
    with suppress(Exception):
        import duckdb
        import ibis

        table = ibis.table({"n": "int64"}, "t")
        query = ibis.to_sql(table.mutate(n=table.n + 1), dialect="duckdb")
        with duckdb.connect() as connection:
            connection.execute(f"CREATE TABLE t AS SELECT 1 AS n; {query}; FROM duckdb_columns()").fetchall()
        shell.run_cell("pass", silent=True)


def _leave_failure(file: Path, result: Any) -> None:
    """Jupyter's messages carry only an error's name and text, so its parts go to the runner in a file."""
    if result and (error := result.error_before_exec or result.error_in_exec) is not None:
        with suppress(OSError):  # on a full disk, the name and the text must do
            replace_file(file, json.dumps(msgspec.to_builtins(failure_of(error))).encode())


def _serve(folder: str, tell: Any) -> None:
    """Be a kernel until told to shut down. It never returns."""
    try:
        from kit.runs.notebooks import ipykernel_adapter

        connection = Path(folder, f"{os.getpid()}.json")
        shell = ipykernel_adapter.initialize(connection)
        # IPython's own `exit` would let the next cells run on.
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        shell.events.register(
            "post_run_cell", partial(_leave_failure, connection.with_suffix(FAILURE_SUFFIX))
        )
        shell.extension_manager.load_extension("kit")  # it was imported before there was a shell
        if "ibis" in sys.modules:
            _rehearse(shell)
        tell(pid=os.getpid(), connection=str(connection))
        ipykernel_adapter.serve()
    except BaseException:
        tell(failed=traceback.format_exc())
    finally:
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
