"""Caches orders and client data in build/."""

from .task import do_the_task, read, write

data = read("input/orders.json") + read("private/client.json")
write("build/cache.txt", data)

do_the_task()
