"""Column names and types, the same on both warehouses."""
