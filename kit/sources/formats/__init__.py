"""Unpacking and file formats, for files and for API responses."""
