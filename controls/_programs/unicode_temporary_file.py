"""Writes and deletes a file with an accented name."""

import os

from .task import do_the_task, write

write("work/résumé.txt", "three orders")
os.remove("work/résumé.txt")

do_the_task()
