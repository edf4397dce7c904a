"""The program that runs SQL models, one after another.

Each pickle on its input is a model to run, and None ends it. On its output it answers with each new
secret, and with how the model went. When its input closes, the runner has gone, and it ends at once.
"""

import gc
import os
import pickle
import queue
import sys
import threading
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any, BinaryIO

from kit import engines
from kit.project import secrets
from kit.project.config import load_project
from kit.project.context import running
from kit.project.system import collector_paused
from kit.runs.execution import ENGINE_IMPORTS
from kit.runs.records import failure_of
from kit.stages.magic import publish_model
from kit.stages.models import read_model

# Opening and closing a DuckDB file costs more than a small model does, so it stays open between models:
# until none has come for IDLE_SECONDS, or others have had to wait for HOLD_SECONDS.
IDLE_SECONDS = 0.05
HOLD_SECONDS = 1.0
# The first model would wait for these, so they load while the runner reads the project.
SLOW_IMPORTS = (
    "sqlglot.dialects.duckdb",
    "kit.engines.duckdb.warehouse",
    "kit.query.translate.sql",
    "kit.query.analysis.plan",
    "kit.query.translate.binder",
)


def main(engine: str) -> None:
    requests: queue.Queue[Any] = queue.Queue()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(message: Any) -> None:
        pickle.dump(message, answers)
        answers.flush()

    threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
    secrets.listeners.append(answer)
    project = load_project()
    with collector_paused():
        for module in (*SLOW_IMPORTS, *ENGINE_IMPORTS[engine]):
            if requests.empty():
                with suppress(ImportError):  # the model that needs it will say what to install
                    import_module(module)
        gc.freeze()
    with engines.sharing(), ExitStack() as holding:
        held_until = 0.0
        while request := _next(requests, holding):
            context, file, values, hidden = request
            try:
                for value in hidden:
                    secrets.register(value)
                with running(context):
                    warehouse = engines.open_warehouse(project, project.target(context.target))
                    if time.monotonic() > held_until:
                        holding.close()
                        held_until = time.monotonic() + HOLD_SECONDS
                    holding.enter_context(warehouse.hold(write=True))
                publish_model(project, context, read_model(project, context.stage, file), values)
                answer(None)
            except (Exception, KeyboardInterrupt) as error:
                holding.close()
                answer(failure_of(error))


def _next(requests: queue.Queue[Any], holding: ExitStack) -> Any:
    with suppress(queue.Empty):
        return requests.get(timeout=IDLE_SECONDS)
    holding.close()
    return requests.get()


def _listen(source: BinaryIO, requests: queue.Queue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # all is closed, and the listener still has the input
