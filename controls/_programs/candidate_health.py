"""GETs /health, and gets 200."""

from .task import do_the_task, send

assert send("GET", "/health") == 200

do_the_task()
