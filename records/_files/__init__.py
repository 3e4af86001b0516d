"""Reconstructs files from a record: `history` tracks each path's versions, `contents` returns a file's bytes
at an event, and `sqlite_state` computes what a SQLite database had committed.
"""
