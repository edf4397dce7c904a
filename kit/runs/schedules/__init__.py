"""Schedules: when they are due, the scheduler, and exports to other schedulers."""
