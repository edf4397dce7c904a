"""Each expectation type as SQL. Importing this package fills the registry."""

from kit.gates.expectations import columns, rows, tables  # noqa: F401
