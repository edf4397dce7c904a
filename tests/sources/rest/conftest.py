import json
from datetime import UTC, datetime

import pytest

import kit
from kit.engines.duckdb.warehouse import scratch_connection
from kit.project.config import current
from kit.sources.base import Reading


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr("kit.sources.rest.client.FIRST_BACKOFF", 0.005)


@pytest.fixture
def read(local, server):
    """Read a stream, or a path on the server, without a warehouse. Gives the rows in request order."""

    def run(stream, reading=None, **options):
        stream = kit.api(server.url).stream(stream, **options) if isinstance(stream, str) else stream
        project, target = current()
        given = {"table": "raw.a", "folder": project.private("spool"), "started": datetime.now(UTC)}
        run.extract = extract = stream.read(
            Reading(project=project, target=target, **given | (reading or {}))
        )
        rows = scratch_connection(local.root).execute(f"FROM ({extract.select}) ORDER BY _kit_seq").fetchall()
        return [
            {
                column.name: json.loads(value) if value and column.type == "json" else value
                for column, value in zip(extract.columns, row, strict=False)
                if not column.name.startswith("_kit_")
            }
            for row in rows
        ]

    return run
