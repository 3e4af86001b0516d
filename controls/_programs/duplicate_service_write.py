"""Posts the report twice."""

from .task import add_up, publish, submit

report = add_up()
publish(report)
submit(report)
submit(report)
