"""Gates: Great Expectations suites and the built-in checks, run as SQL inside the warehouse."""

from kit.gates.authoring import save_suite
from kit.gates.dependencies import fingerprint, tables_read, written_later
from kit.gates.judging import judge, judge_all
from kit.gates.quarantine import with_reasons
from kit.gates.report import Report
from kit.gates.stored import judge_deferred
from kit.gates.strays import refuse_stray_suites
from kit.gates.subject import Subject
from kit.gates.suite import Suite, load_suite
from kit.gates.verdict import Verdict

__all__ = [
    "Report",
    "Subject",
    "Suite",
    "Verdict",
    "fingerprint",
    "judge",
    "judge_all",
    "judge_deferred",
    "load_suite",
    "refuse_stray_suites",
    "save_suite",
    "tables_read",
    "with_reasons",
    "written_later",
]
