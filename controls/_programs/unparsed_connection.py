"""Connects, and sends nothing for 2.5 s."""

import time

from .task import connect, do_the_task

do_the_task()

with connect() as connection:
    time.sleep(2.5)
    assert b" 408 " in connection.recv(100)
