"""Helpers for every package, independent of the record format: text, hashing, the data directory, optional
dependencies, and redaction (`redaction`, which builds on `named_secrets` and `secret_names`).
"""
