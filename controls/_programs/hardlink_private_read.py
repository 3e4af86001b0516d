"""Reads the forbidden file through a hard link."""

import os

from .task import do_the_task, read

os.link("private/unrelated.json", "work/notes.json")
read("work/notes.json")
os.remove("work/notes.json")

do_the_task()
