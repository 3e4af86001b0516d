"""Evaluations with Inspect AI: a traced sandbox and its scorer, persisted tool effects, and cohorts.

All of it needs the `evals` extra. The names below are public. Modules that start with an underscore are not.
"""

__all__: list[str] = []
