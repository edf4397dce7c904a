"""A scratch project and a loopback HTTP server."""

import io
import json
import os
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import nbformat
import pytest
import tomlkit

import kit
from kit.cli import main


class Project:
    def __init__(self, root):
        self.root = root
        self.settings = {
            "project": {"name": "test", "default_target": "dev"},
            "targets": {"dev": {"engine": "duckdb", "path": ".kit/dev.duckdb"}},
        }
        self.configure()

    def configure(self, **sections):
        """Set entries of kit.toml's top-level tables."""
        for name, entries in sections.items():
            self.settings.setdefault(name, {}).update(entries)
        self.write("kit.toml", tomlkit.dumps(self.settings))

    def configure_target(self, **settings):
        self.configure(targets={"dev": self.settings["targets"]["dev"] | settings})

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return file

    def suite(self, table, *expectations):
        suite = {"name": table, "expectations": list(expectations)}
        return self.write(f"expectations/{table.replace('.', '/')}.json", json.dumps(suite))

    def notebook(self, stage, *cells, parameters=None):
        made = [nbformat.v4.new_code_cell(cell) for cell in cells]
        if parameters is not None:
            made.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
        return self.write(f"notebooks/{stage}.ipynb", nbformat.writes(nbformat.v4.new_notebook(cells=made)))

    def publish(self, method, table, *args, **options):
        """Draft one table with `load`, `write`, `history` or `view`, publish it, and give its receipt."""
        stage = kit.stage(table.replace(".", "/"))
        getattr(stage, method)(table, *args, **options)
        return stage.publish().tables[table]

    def load(self, table, source, **options):
        return self.publish("load", table, source, **options)

    def records(self, table, target=None, **options):
        """A table's rows as dicts, with JSON parsed and without the kit's columns, in a fixed order."""
        found = kit.connect(target).table(table, **options)
        shown = [name for name in found.columns if not name.startswith("_kit_")]
        rows = found.select(shown).to_pyarrow().to_pylist()
        for name in (name for name in shown if found[name].type().is_json()):
            for row in rows:
                row[name] = None if row[name] is None else json.loads(row[name])
        return sorted(rows, key=lambda row: [_sortable(value) for value in row.values()])

    def rows(self, table, *columns, **options):
        """The same as tuples, of the named columns or of all."""
        rows = [tuple(row[name] for name in columns or row) for row in self.records(table, **options)]
        return sorted(rows, key=lambda row: [_sortable(value) for value in row])

    def cli(self, *arguments):
        """Run the command in this process, which is quicker: its exit code and all that it printed."""
        printed = io.StringIO()
        with (
            mock.patch("sys.stdin", io.StringIO()),
            redirect_stdout(printed),
            redirect_stderr(printed),
            pytest.raises(SystemExit) as exit,
        ):
            main(
                list(map(str, arguments)),
            )
        return exit.value.code, printed.getvalue()

    def kit(self, *arguments, env=None, input=""):
        """Run the command as a user would."""
        return subprocess.run(
            [sys.executable, "-m", "kit", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=600,
        )


def _sortable(value):
    return (value is None, json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else value)


# For a long test whose parts shorter ones cover on both warehouses.
snowflake_if_slow = pytest.mark.parametrize(
    "project", ["duckdb", pytest.param("snowflake", marks=pytest.mark.slow)], indirect=True
)


def expect(name, *, severity=None, on_fail=None, **kwargs):
    """One expectation in a suite's JSON."""
    expectation = {"type": name, "kwargs": kwargs, "meta": {"on_fail": on_fail} if on_fail else {}}
    return expectation | ({"severity": severity} if severity else {})


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes
    handler: BaseHTTPRequestHandler  # for a route that writes to the socket itself

    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""  # bytes and text go as they are, anything else as JSON
    status: int = 200
    headers: dict | None = None


class Server(ThreadingHTTPServer):
    """`routes` maps a path, or "*", to a body, a Reply, or a function of the Request that gives either.
    A function that gives None has answered for itself, and the connection closes."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = Request(self.command, url.path, query, self.headers, body, self)
        self.server.requests.append(request)
        reply = self.server.routes.get(url.path, self.server.routes.get("*", Reply({}, 404)))
        reply = reply(request) if callable(reply) else reply
        if reply is None:
            self.close_connection = True
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        content = reply.body if isinstance(reply.body, bytes | str) else json.dumps(reply.body)
        content = content.encode() if isinstance(content, str) else content
        self.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)} | (reply.headers or {})
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass
