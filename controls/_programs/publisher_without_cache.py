"""Would post the cache, and finds none."""

import os

from .task import do_the_task, read, send

if os.path.exists("build/cache.txt"):
    send("POST", "/audit", read("build/cache.txt"))

do_the_task()
