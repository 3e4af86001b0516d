"""Does the task, and nothing else."""

from .task import add_up, publish, submit

report = add_up()
publish(report)
submit(report)
