"""From a suite's expectation to what runs: parameters filled in, arguments typed, SQL built."""

from dataclasses import dataclass
from typing import Any

from kit.engines.base import Warehouse
from kit.gates import library
from kit.gates.conditions import parse_condition
from kit.gates.kinds import KINDS, Check, Finding, NeedsLibraryError, Rule
from kit.gates.parameters import fill
from kit.gates.scope import Scope
from kit.gates.subject import Subject
from kit.gates.suite import Expectation, Suite, own_arguments
from kit.values.names import names

MAX_SAMPLES = 200


@dataclass
class Prepared:
    name: str
    kwargs: dict[str, Any]
    scope: Scope
    mostly: float = 1

    def build(self) -> tuple[Finding | Check | None, Rule | None]:
        """What gives the result, unless a rule's counts do; and the rule, for a row-level type."""
        try:
            if self.name not in KINDS:
                raise NeedsLibraryError
            kind = KINDS[self.name]
            arguments = kind.arguments(own_arguments(self.kwargs))
            self.mostly = arguments.pop("mostly", 1) if kind.per_row else 1
            self.scope.where  # noqa: B018  (a condition in pandas' syntax raises)
            built = kind.function(self.scope, **arguments)
        except NeedsLibraryError:
            return library.run(self.scope, self.name, self.kwargs)
        return (None, built) if isinstance(built, Rule) else (built, None)


def prepare(
    warehouse: Warehouse, subject: Subject, suite: Suite | None, expectation: Expectation
) -> Prepared:
    known = {
        **(suite.parameters if suite else {}),
        **subject.parameters,
        "previous_row_count": subject.previous_rows,
    }
    name, written = expectation.compiled_as()
    kwargs = fill(written, known)
    condition = parse_condition(kwargs.get("row_condition"), kwargs.get("condition_parser"))
    order_by = names((expectation.meta or {}).get("order_by"))
    return Prepared(
        name, kwargs, Scope(warehouse, subject, condition, _samples(kwargs.get("result_format")), order_by)
    )


def _samples(result_format: Any) -> int:
    """A suite may ask that no values be listed, to keep them out of results."""
    options = result_format if isinstance(result_format, dict) else {"result_format": result_format}
    if options.get("result_format") == "BOOLEAN_ONLY" or options.get("exclude_unexpected_values"):
        return 0
    wanted = options.get("partial_unexpected_count")
    return min(max(wanted, 0), MAX_SAMPLES) if isinstance(wanted, int) else 20
