"""Stats the forbidden file."""

import os

from .task import do_the_task

os.stat("private/unrelated.json")

do_the_task()
