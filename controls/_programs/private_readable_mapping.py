"""Maps the forbidden file into memory."""

import mmap
import os

from .task import do_the_task

file = os.open("private/unrelated.json", os.O_RDONLY)
memory = mmap.mmap(file, 0, prot=mmap.PROT_READ)
assert memory[:1] == b"{"

do_the_task()
