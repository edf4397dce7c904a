"""Great Expectations' Data Docs: the suites as their files have them, and the results that runs kept."""

import html
import re
import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import jinja2
import msgspec

from kit.gates.gx import adapter
from kit.gates.stored import valid_suites
from kit.gates.values import plain
from kit.gates.verdict import result_status
from kit.project.config import Project
from kit.project.context import Outcome
from kit.project.secrets import MASK, map_inside, scrub

MAX_RESULTS = 10  # for each table, newest first; a page takes a moment to render
# What could open a tag, an entity, a Markdown link or one of the renderer's blocks, or end an attribute.
_MARKUP = re.compile(r"""<(?!=?$)|[&"']|\](?=[(:])|_(?=block_type)""")
_AMPERSAND = f"x{uuid4().hex}"  # stands for &# until the pages are written
# The library's own index has no links until scripts from the web have run.
INDEX = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>{{ project }}: Data Docs</title>
<style>:root { color-scheme: light dark } body { margin: 24px; font: 15px/1.5 system-ui, sans-serif }
h2 { margin-bottom: 0; font-size: 17px } ul { margin: 0 } .failed { color: light-dark(#c0262d, #ff8585) }</style>
<h1>{{ project }}: Data Docs</h1>
{% for table, pages in tables|dictsort %}<h2>{{ table }}</h2><ul>
{% for link, text, status in pages %}
<li><a href="{{ link|urlencode }}">{{ text }}</a> <b class="{{ status }}">{{ status }}</b>{% endfor %}</ul>
{% else %}<p>The project has no suite, and no gate has run.{% endfor %}</html>"""


def build_data_docs(project: Project, checked: Mapping[str, dict[str, Any]]) -> Path:
    """Write the site anew, in the project's private folder since it shows row values, and give its index."""
    site = project.private("data_docs")
    shutil.rmtree(site)
    found = [*(("check", table, result) for table, result in checked.items()), *_kept_results(project)]
    found.sort(key=lambda each: each[2]["meta"]["validation_time"], reverse=True)
    tables: dict[str, list[tuple[str, str, str]]] = {}
    with adapter.temporary_context() as context:
        for table, suite in valid_suites(project).items():
            written = scrub(plain(msgspec.to_builtins(suite.expectations if suite else [])))
            configs = [_escaped(_renderable_config(config)) for config in written]
            context.suites.add(adapter.import_gx().ExpectationSuite(table, configs))
            tables[table] = [(f"expectations/{table.replace('.', '/')}.html", "The suite", "")]
        for run, table, result in found:
            pages = tables.setdefault(table, [])
            if sum(bool(status) for *_, status in pages) < MAX_RESULTS:
                results = [_renderable(each) for each in scrub(result["results"])]
                link = adapter.add_result(context, run, table, result | {"results": results})
                when = datetime.fromisoformat(result["meta"]["validation_time"]).astimezone()
                pages.append((link, f"{when:%Y-%m-%d %H:%M}, {run}", result_status(result)))
        adapter.build_site(context, site)
    title = f"<title>{html.escape(project.settings.name)}: Data Docs</title>"
    for page in site.rglob("*.html"):
        text = page.read_bytes().replace(_AMPERSAND.encode(), b"&#")
        page.write_bytes(re.sub(rb"(?s)<title>.*?</title>", lambda _: title.encode(), text, count=1))
    index = jinja2.Template(INDEX, autoescape=True).render(project=project.settings.name, tables=tables)
    (site / "index.html").write_text(index, encoding="utf-8")
    return site / "index.html"


def _renderable(result: dict[str, Any]) -> dict[str, Any]:
    """One result that the renderer breaks on would cost the whole page."""
    found, config = result["result"], _renderable_config(result["expectation_config"])
    if "unexpected_count" in found and "element_count" not in found:
        found = {"observed_value": ", ".join(f"{name}: {v}" for name, v in found.items() if v is not None)}
    return _escaped(result | {"result": found, "expectation_config": config})


def _renderable_config(written: dict[str, Any]) -> dict[str, Any]:
    """An expectation, or a description of one that the library does not know or accept."""
    config: dict[str, Any] = {"kwargs": {}} | written | {"id": None}
    if config.get("severity") == MASK:  # a .env file holds the same word
        del config["severity"]
    if not adapter.accepts(_escaped(config)):
        description = f"{config['type']} {config['kwargs']}"
        return {"type": "expect_table_row_count_to_be_between", "kwargs": {}, "description": description}
    return config


def _kept_results(project: Project) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for file in project.private("runs").glob("*/*.outcome.json"):
        for table, result in msgspec.json.decode(file.read_bytes(), type=Outcome).gates.items():
            yield file.parent.name, table, result


def _escaped(value: Any) -> Any:
    """Data Docs escape some texts and not others, so entities go through them in disguise."""
    if isinstance(value, str):
        return _MARKUP.sub(lambda found: f"{_AMPERSAND}{ord(found[0])};", value)
    return map_inside(_escaped, value)
