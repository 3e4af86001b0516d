"""The first layout of the pages. Its output must never change: see `layouts`."""
