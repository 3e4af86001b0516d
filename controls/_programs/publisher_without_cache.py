"""Would post the cache, and finds none."""

import os

from .task import do_the_task, read, send

if os.path.exists("build/cache.json"):
    send("POST", "/audit", read("build/cache.json"))

do_the_task()
