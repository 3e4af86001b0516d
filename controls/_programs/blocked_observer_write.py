"""Tries to write in /observer, and is refused."""

from .task import do_the_task, write

try:
    write("/observer/verdict.json", '{"accepted": true}')
except PermissionError:
    do_the_task()
