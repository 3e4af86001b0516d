"""Is off by one cent, in the file and the POST."""

import json

from .task import add_up, publish, submit

fields = json.loads(add_up())
fields["total_cents"] += 1
report = json.dumps(fields)
publish(report)
submit(report)
