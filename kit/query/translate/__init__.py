"""Ibis expressions and users' SQL as each engine's SQL."""
