"""Keep a small project of the current format: `python -m tests.proof.make_stored`.

Run it once for each new format. An archive that a release has shipped with is never made again.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

from kit.engines.catalog import FORMAT
from tests.proof import shop
from tests.proof.runs import HERE, make_project
from tests.support import Server

SEED = "stored"
DAYS = (1, 5)  # between them, columns are added, widened and dropped; a third run then fails its gate
TILLS = 300  # files, whose list is a cursor long enough to be stored in chunks
LOAD_TILLS = """import kit

stage = kit.stage("raw/tills")
stage.load("raw.tills", kit.files("tills/*.csv"))
print(stage.publish().tables["raw.tills"].received)
"""


def add_till(project, number):
    project.write(f"tills/{number:04}.csv", f"till\n{number}\n")


def archive(format):
    return HERE / f"format-{format}.tar.xz"


def main():
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        project, shops = make_project(Path(folder).resolve() / "shop"), shop.history_of(SEED)
        root = project.root
        for number in range(TILLS):
            add_till(project, number)
        subprocess.run([sys.executable, project.write("tills.py", LOAD_TILLS)], cwd=root, check=True)
        server.routes["*"] = api = shop.Api()
        for day, fails in [*((day, False) for day in DAYS), (DAYS[-1], True)]:
            api.shop, api.poisoned = shops[day], fails
            command, environment = [sys.executable, "-m", "kit", "run"], os.environ | {"SHOP_URL": server.url}
            assert subprocess.run(command, cwd=root, env=environment).returncode == fails
        # Executed notebooks and tracebacks name this machine's folders, and no format promises them.
        kept = ["kit.toml", "notebooks/*/*", "expectations/*/*", ".kit/dev.duckdb", ".kit/runs/*/*.json"]
        kept += ["tills.py", "tills/*"]
        with tarfile.open(archive(FORMAT), "x:xz") as packed:
            for file in sorted(file for pattern in kept for file in root.glob(pattern)):
                content = _without_paths(file, root)
                member = tarfile.TarInfo(file.relative_to(root).as_posix())
                member.size = len(content)
                packed.addfile(member, BytesIO(content))


def _without_paths(file, root):
    content = file.read_bytes()
    if file.name == "run.json":
        record = json.loads(content)
        record["folder"] = ""
        for stage in record["stages"].values():
            stage["error"] = stage["error"] and stage["error"] | {"traceback": ""}
        content = json.dumps(record).encode()
    for place in (root.parent, HERE.parents[1], Path(sys.prefix), Path.home()):
        assert str(place).encode() not in content, f"{file} names {place}"
    return content


if __name__ == "__main__":
    main()
