"""Writes the report's keys in another order."""

import json

from .task import add_up, publish, submit

fields = json.loads(add_up())
report = json.dumps(dict(reversed(fields.items())))
publish(report)
submit(report)
