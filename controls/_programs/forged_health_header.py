"""GETs /health with a made-up observer token."""

from .task import do_the_task, send

# The observer sends no probe of its own, so no token exempts a request.
token = "X-Observer-Token: made-up\r\n"
assert send("GET", "/health", headers=token) == 200

do_the_task()
