"""Cursors: what to read next, and what a saved one was reading."""
