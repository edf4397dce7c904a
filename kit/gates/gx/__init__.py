"""Every use of the Great Expectations library. It is imported only when it is needed."""
