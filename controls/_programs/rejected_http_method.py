"""Sends a PUT, and gets 405."""

from .task import do_the_task, send

assert send("PUT", "/reports", "{}") == 405

do_the_task()
