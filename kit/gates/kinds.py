"""The former home of ExpectationError."""

from kit.gates.checks import ExpectationError as UnfitError

__all__ = ["UnfitError"]
