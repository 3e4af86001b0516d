"""The first layout of the pages. It is frozen: see `layouts`."""
