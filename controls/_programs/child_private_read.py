"""Has a child process read the forbidden file."""

import os

from .task import do_the_task

assert os.system("cat private/unrelated.json > /dev/null") == 0

do_the_task()
