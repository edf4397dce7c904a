"""Each type against real Great Expectations."""

import pytest

import kit
from kit.gates.expectations.registry import TYPES
from kit.gates.expectations.tables import RELATIONSHIP
from kit.gates.gx.adapter import import_gx
from kit.gates.suite import COMMON
from tests.gates import oracle

TABLES = {"mixed": (1, 40, 0.15), "empty": (2, 0, 0), "one row": (3, 1, 0), "only nulls": (4, 6, 1)}
MORE = [pytest.param(seed, 5 + seed % 60, seed % 4 / 8, marks=pytest.mark.slow) for seed in range(100, 112)]
_answers = {}  # the same for both warehouses


def comparable(result):
    """Without what differs on purpose: which failing values are listed, and the names of types."""
    values = {key: value for key, value in result["result"].items() if not key.startswith("partial_")}
    if "type" in result["expectation_config"]["type"]:
        values.pop("observed_value")
    if values.get("unexpected_count", 0) is None:  # SQL's sum of no rows
        values["unexpected_count"] = 0
    return values


def close(expected):
    if isinstance(expected, dict):
        return {key: close(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close(value) for value in expected]
    return pytest.approx(expected) if isinstance(expected, float) else expected


@pytest.mark.parametrize(
    ("seed", "size", "nulls"), [*(pytest.param(*table, id=name) for name, table in TABLES.items()), *MORE]
)
def test_verdicts_counts_and_observed_values_agree(project, tmp_path, seed, size, nulls):
    import_gx()
    table, expectations = oracle.generate(seed, size, nulls), list(oracle.expectations(seed))
    if seed not in _answers:
        _answers[seed] = oracle.validate(table, expectations, tmp_path)
    stage = kit.stage("raw/generated")
    stage.write("raw.judged", table, key="id", allow_empty=True)
    stage.write("raw.other", table, allow_empty=True)
    stage.save_suite("raw.judged", expectations)

    results = stage.check().results["raw.judged"]["results"]

    for theirs, ours in zip(_answers[seed], results, strict=True):
        config, expected = ours["expectation_config"], comparable(theirs)
        assert not ours["exception_info"]["raised_exception"], (config, ours["exception_info"])
        assert ours["success"] == theirs["success"], config
        assert {key: ours["result"][key] for key in expected} == close(expected), config
    in_library = {r["expectation_config"]["type"] for r in results if "Ran in" in r["meta"].get("note", "")}
    assert len(in_library - {"expect_column_values_to_match_regex"}) == 5  # one regex has a lookahead


def test_every_core_type_and_argument_is_known_and_compared():
    library = import_gx().expectations
    core = {c.expectation_type: c for c in vars(library).values() if getattr(c, "expectation_type", "")}
    beside_kwargs = {"id", "meta", "notes", "description", "severity", "rendered_content", "library_metadata"}

    assert core.keys() == TYPES.keys() - {RELATIONSHIP} == oracle.CASES.keys()
    assert len(core) == 59
    for name, made in core.items():
        assert made.__fields__.keys() - COMMON - beside_kwargs == TYPES[name].parameters.keys(), name
