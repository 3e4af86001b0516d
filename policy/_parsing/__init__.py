"""Reads JSON files that people write by hand. Nothing here is specific to policies.

`strict_json` parses and compares JSON; `config_file` decodes a file and reports errors by line or key.
"""
