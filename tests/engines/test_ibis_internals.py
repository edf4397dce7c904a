"""Ibis finds a compiler's methods by name, so an override that it no longer calls would go unnoticed."""

import inspect
import re
from pathlib import Path

import ibis
import ibis.expr.operations as ops
import pytest

import kit
from kit.engines import ibis_internals
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.query.translate.compiler import make_compiler


@pytest.mark.parametrize("dialect", [DuckDBDialect(), SnowflakeDialect()], ids=lambda one: one.engine)
def test_each_override_matches_an_operation_and_its_arguments(dialect):
    ours = [cls for cls in type(make_compiler(dialect, {})).__mro__ if cls.__module__.startswith("kit.")]
    overrides = {
        name.removeprefix("visit_"): method
        for cls in ours
        for name, method in vars(cls).items()
        if name.startswith("visit_") and method.__module__.startswith("kit.")
    }

    assert "SQLQueryResult" in overrides
    for name in overrides.keys() - {"node", "Pick", "NonNullLiteral"}:
        parameters = inspect.signature(overrides[name]).parameters.values()
        wanted = {one.name for one in parameters if one.kind is one.KEYWORD_ONLY}
        assert wanted <= set(getattr(ops, name).__argnames__), name


def test_the_hooks_are_where_the_kit_expects_them():
    for compiler in (ibis_internals.DuckDBCompiler, ibis_internals.SnowflakeCompiler):
        assert {"SIMPLE_OPS", "to_sqlglot", "visit_node", "visit_NonNullLiteral", "if_"} <= set(dir(compiler))
    rewrites = ibis_internals.SnowflakeCompiler.rewrites
    assert any(rule is ibis_internals.exclude_unsupported_window_frame_from_ops for rule in rewrites)
    assert str(ibis_internals.ibis_type("DECIMAL(9,2)[]")) == "array<decimal(9, 2)>"
    assert ibis_internals.ibis_type('"NULL"').is_null()
    assert ibis_internals.backends_of(ibis.table({"n": "int64"})) == []


def test_only_the_adapter_imports_ibis_sql_layer():
    files = Path(kit.__file__).parent.rglob("*.py")
    importers = [
        file.name for file in files if re.search(r"(from|import) ibis\.backends\.sql", file.read_text())
    ]

    assert importers == ["ibis_internals.py"]
