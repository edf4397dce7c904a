"""Great Expectations' Data Docs, from the results that runs kept and those of a check."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from kit.gates.library import imported, own_context
from kit.project.config import Project
from kit.project.context import Outcome
from kit.project.secrets import MASK, map_inside, scrub

MAX_RESULTS = 10  # for each table, newest first; a page takes a moment to render
# What could open a tag, an entity, a Markdown link or one of the renderer's blocks, or end an attribute.
_MARKUP = re.compile(r"""<(?!=?$)|[&"']|\](?=[(:])|_(?=block_type)""")
_AMPERSAND = f"x{uuid4().hex}"  # stands for &# until the pages are written


def build_data_docs(project: Project, checked: Mapping[str, dict[str, Any]]) -> Path:
    """Write the site anew, in the project's private folder since it shows row values, and give its index."""
    gx = imported()
    from great_expectations.render.renderer.site_builder import SiteBuilder

    site = project.private("data_docs")
    shutil.rmtree(site)
    found = [*(("check", table, result) for table, result in checked.items()), *_kept_results(project)]
    found.sort(key=lambda each: each[2]["meta"]["validation_time"], reverse=True)
    pages: Counter[str] = Counter()
    with own_context() as context:
        for run, table, result in found:
            pages[table] += 1
            if pages[table] > MAX_RESULTS:
                continue
            results = [_renderable(each) for each in scrub(result["results"])]
            _add_result(context, run, table, result | {"results": results})
            if pages[table] == 1:
                context.suites.add(
                    gx.ExpectationSuite(table, [each["expectation_config"] for each in results])
                )
        store = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(site)}
        builder = SiteBuilder(context, store, show_how_to_buttons=False)
        # Each page would send the context's id and its own date to the makers, in the logo's address.
        for part in (builder.site_index_builder, *builder.site_section_builders.values()):
            part.view_class.env.filters["add_data_context_id_to_url"] = str
        builder.build()
    for page in site.rglob("*.html"):
        page.write_bytes(page.read_bytes().replace(_AMPERSAND.encode(), b"&#"))
    return site / "index.html"


def _add_result(context: Any, run: str, table: str, result: dict[str, Any]) -> None:
    from great_expectations.core import RunIdentifier, expectation_validation_result
    from great_expectations.data_context.types import resource_identifiers as keys

    run_id = RunIdentifier(run, result["meta"]["validation_time"])
    meta = {
        "run_id": run_id.to_json_dict(),
        "great_expectations_version": imported().__version__,
        "batch_spec": {"data_asset_name": table},
    }
    shown = result | {"suite_name": table, "meta": meta}
    context.validation_results_store.set(
        keys.ValidationResultIdentifier(keys.ExpectationSuiteIdentifier(table), run_id, "table"),
        expectation_validation_result.expectationSuiteValidationResultSchema.load(shown),
    )


def _renderable(result: dict[str, Any]) -> dict[str, Any]:
    """One result that the renderer breaks on would cost the whole page."""
    gx, found, config = imported(), result["result"], dict(result["expectation_config"], id=None)
    if config.get("severity") == MASK:  # a .env file holds the same word
        del config["severity"]
    if "unexpected_count" in found and "element_count" not in found:
        found = {"observed_value": ", ".join(f"{name}: {v}" for name, v in found.items() if v is not None)}
    try:
        gx.ExpectationSuite("trial", [_escaped(config)])
    except (ValueError, gx.exceptions.GreatExpectationsError):  # such as a class that a notebook defined
        description = f"{config['type']} {config['kwargs']}"
        config = {"type": "expect_table_row_count_to_be_between", "kwargs": {}, "description": description}
    return _escaped(result | {"result": found, "expectation_config": config})


def _kept_results(project: Project) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for file in project.private("runs").glob("*/*.outcome.json"):
        for table, result in msgspec.json.decode(file.read_bytes(), type=Outcome).gates.items():
            yield file.parent.name, table, result


def _escaped(value: Any) -> Any:
    """Data Docs escape some texts and not others, so entities go through them in disguise."""
    if isinstance(value, str):
        return _MARKUP.sub(lambda found: f"{_AMPERSAND}{ord(found[0])};", value)
    return map_inside(_escaped, value)
