"""What every benchmark shares: peer environments, whole-process timing, and the shape of a result.

A benchmark is a module `bench_<topic>.py` with `run(work: Path, scale: float) -> Iterator[Result]`.
It makes its input under `work`, measures both sides, and checks both sides' results before it yields.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb
from uv import find_uv_bin

from tests.offline import OFFLINE

PROGRAMS = Path(__file__).parent / "programs"  # the measured programs, ours and the peers'
AIM = "the target time"  # in place of a peer
DUCKDB = f"duckdb=={duckdb.__version__}"  # both sides get the same engine
DLT = ("dlt[duckdb,parquet,sql_database,filesystem]==1.31.*", DUCKDB, "pandas", "connectorx",
       "psycopg2-binary", "pymysql", "pymongo")  # fmt: skip
DBT = ("dbt-core<1.12", "dbt-duckdb", DUCKDB)

# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = time.perf_counter() - began, usage.ru_maxrss, usage.ru_utime + usage.ru_stime
open(sys.argv[1], "w").write(" ".join(map(str, figures)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Measure:
    seconds: float
    megabytes: float | None = None  # peak resident memory of the largest process
    cpu_seconds: float | None = None
    output: str = ""


@dataclass
class Result:
    """`speedup` is the least peer time over our time; below 1 it allows us to be that much slower."""

    work: str
    kit: Measure
    peer_name: str
    peer: Measure
    speedup: float
    max_megabytes: float | None = None


def peer_python(requirements):
    """The Python of an environment that holds just these packages. It is built once."""
    name = hashlib.sha1(repr(sorted(requirements)).encode()).hexdigest()[:10]
    home = Path.home() / ".cache" / "layerkit" / "peers" / name
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, home], check=True)
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, *requirements]
        subprocess.run(install, check=True, cwd=home)
        (home / "ready").touch()
    return python


def measure(*command, cwd):
    """Run a command to its end, from a cold process."""
    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)],
            cwd=cwd,
            env=os.environ | OFFLINE,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
        seconds, peak, cpu = map(float, figures.read().split())
    return Measure(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), cpu, done.stdout)


def query(folder, sql):
    with duckdb.connect(folder / "dev.duckdb") as connection:
        return connection.execute(sql).fetchall()


def new_project(folder):
    """An empty kit project whose warehouse is dev.duckdb."""
    folder.mkdir(parents=True)
    (folder / "kit.toml").write_text('[targets.dev]\nengine = "duckdb"\npath = "dev.duckdb"\n')
    return folder
