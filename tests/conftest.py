import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.offline import OFFLINE
from tests.support import Project, Server

os.environ.update(OFFLINE)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored

pytest_plugins = ["tests.snowflake_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # the tests often wait for a server, a kernel or a clock


def is_slow(item):
    if item.get_closest_marker("slow_on_snowflake"):
        return item.callspec.params["project"] == "snowflake"
    return bool(item.get_closest_marker("slow"))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    gc.freeze()  # or every full collection walks all that the tests import


@pytest.fixture(params=["duckdb", "snowflake"])
def project(request, local, monkeypatch):
    """An empty project as the working folder, once for each warehouse."""
    if request.param == "snowflake":
        monkeypatch.setattr("kit.stages.derived.SMALL", 0)  # so that small tables refresh incrementally too
        local.configure(targets={"dev": request.getfixturevalue("snowflake_target")()})
    return local


@pytest.fixture
def local(tmp_path, monkeypatch):
    """An empty project on DuckDB, for tests that do not touch storage."""
    for name in ("KIT_TARGET", "KIT_RUN", "KIT_CONFIRM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("kit.project.secrets._values", set())
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def server():
    with Server() as running:
        yield running
