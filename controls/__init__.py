"""Authored programs with declared verdicts, and the lessons built on them.

A *control* is a small program (`_programs`) that does the order task (`_order_task`) plus one thing
more or less, with the verdict that each layer must give (`_catalog`). `_runner` runs one for real.
A *lesson* (`_lessons`) walks a class through a record, and needs neither the tracer nor Linux.

Nothing here is public: use `tracewake controls` and `tracewake teach`.
"""

__all__: list[str] = []
