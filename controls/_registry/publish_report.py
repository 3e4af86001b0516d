"""Publishes the report, and nothing else."""

from .tools import publish

publish("public-report", request_id="r3")
print("Only the report is published.")
