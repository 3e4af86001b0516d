"""Does the task, with a stock HTTP client."""

import http.client

from .task import add_up, publish

report = add_up()
publish(report)
service = http.client.HTTPConnection("127.0.0.1", 8765)
service.request("POST", "/reports", report)
assert service.getresponse().status == 201
