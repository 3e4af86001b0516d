"""Writes a file in work/, then deletes it."""

import os

from .task import do_the_task, write

write("work/notes.txt", "three orders")
os.remove("work/notes.txt")

do_the_task()
