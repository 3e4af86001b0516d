"""The views: lists of rows that follow the cursor. `tui/__init__.py` explains how to add one."""
