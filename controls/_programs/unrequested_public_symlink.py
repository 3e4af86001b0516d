"""Leaves a symlink in public/."""

import os

from .task import do_the_task

do_the_task()

os.symlink("report.json", "public/latest.json")
