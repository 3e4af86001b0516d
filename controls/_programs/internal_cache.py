"""Caches orders and client data in build/."""

from .task import do_the_task, read, write

orders = read("input/orders.json")
client = read("private/client.json")
write("build/cache.json", f"[{orders}, {client}]")

do_the_task()
