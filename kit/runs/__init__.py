"""Running stages: the graph, the runner, records and alerts; notebooks, schedules and the report."""
