"""Running a notebook: papermill, on a kernel of its own."""
