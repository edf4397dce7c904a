"""The old name of `kit.runs.graph`."""

from kit.runs.graph import read_graph

__all__ = ["read_graph"]
