"""Importing Great Expectations, and the only uses of its private API."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# What a subclass overrides to behave differently from its base.
BEHAVIOUR = ("_validate", "get_validation_dependencies", "map_metric", "metric_dependencies")


def import_gx() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations

    return great_expectations


@contextmanager
def temporary_context() -> Iterator[Any]:
    """A context in memory, without progress bars. A notebook's own context stays the current one."""
    gx = import_gx()
    from great_expectations.data_context.data_context.context_factory import project_manager
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    previous = project_manager._ProjectManager__project
    try:
        with warnings.catch_warnings(action="ignore"):
            yield gx.get_context(mode="ephemeral", project_config=config)
    finally:
        project_manager.set_project(previous)


def expectation_class(name: str) -> Any:
    """The class that is registered for a type, or None."""
    import_gx()
    from great_expectations.expectations import registry

    known = name in registry.list_registered_expectation_implementations()
    return registry.get_expectation_impl(name) if known else None


def defaults(class_: Any) -> dict[str, Any]:
    """Each argument of an expectation class, with its default."""
    return {name: field.default for name, field in class_.__fields__.items()}


def is_per_row(name: str) -> bool:
    return bool(getattr(expectation_class(name), "map_metric", None))


def behaves_as(class_: Any, base: Any) -> bool:
    return all(getattr(class_, part, None) == getattr(base, part, None) for part in BEHAVIOUR)


def accepts(config: dict[str, Any]) -> bool:
    """Whether the library can build an expectation. A suite would only log the error, and leave it out."""
    gx = import_gx()
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    try:
        return bool(ExpectationConfiguration(**config).to_domain_obj())
    except (TypeError, ValueError, gx.exceptions.GreatExpectationsError):
        return False


def add_result(context: Any, run: str, table: str, result: dict[str, Any]) -> str:
    """Store a validation result, and give the path that its page will have."""
    from great_expectations.core import RunIdentifier, expectation_validation_result
    from great_expectations.data_context.types import resource_identifiers as keys

    run_id = RunIdentifier(run, result["meta"]["validation_time"])
    meta = {
        "run_id": run_id.to_json_dict(),
        "great_expectations_version": import_gx().__version__,
        "batch_spec": {"data_asset_name": table},
    }
    key = keys.ValidationResultIdentifier(keys.ExpectationSuiteIdentifier(table), run_id, "table")
    schema = expectation_validation_result.expectationSuiteValidationResultSchema
    context.validation_results_store.set(key, schema.load(result | {"suite_name": table, "meta": meta}))
    return f"validations/{'/'.join(key.to_tuple())}.html"


def build_site(context: Any, folder: Path) -> None:
    """Write a page for each of the context's suites and results."""
    from great_expectations.render.renderer.site_builder import SiteBuilder

    store = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder)}
    builder = SiteBuilder(context, store, show_how_to_buttons=False)
    # Each page would send the context's id and its own date to the makers, in the logo's address.
    for section in builder.site_section_builders.values():
        section.view_class.env.filters["add_data_context_id_to_url"] = str
    builder.build(build_index=False)
