"""Controls, which are small programs with known verdicts, and the lessons built on them.

A *control* (`_programs`) does the order task (`_order_task`) honestly or not, and `_catalog` declares the
verdict that each layer must give it. `_runner` runs one under the tracer. A *lesson* (`_lessons`) walks a
class through a record, and needs neither the tracer nor Linux.

Nothing here is public: use `tracewake controls` and `tracewake teach`.
"""

__all__: list[str] = []
