"""Queries: the Ibis backend, definitions, lineage and incremental refresh."""
