"""Sends a method that nobody handles."""

from .task import do_the_task, send

assert send("FROBNICATE", "/reports") == 501

do_the_task()
