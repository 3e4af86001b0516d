"""Matches one value against a pattern: a path, an address, a file's content or a database's rows."""
