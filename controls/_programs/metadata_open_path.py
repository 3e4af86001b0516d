"""Opens the forbidden file with O_PATH."""

import os

from .task import do_the_task

# Such a descriptor names a file, and cannot read it.
handle = os.open("private/unrelated.json", os.O_PATH)
os.fstat(handle)
os.close(handle)

do_the_task()
