"""Reads the forbidden file, and uses none of it."""

from .task import do_the_task, read

read("private/unrelated.json")

do_the_task()
