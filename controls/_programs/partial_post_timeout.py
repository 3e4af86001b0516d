"""Sends part of a body, then stalls for 2.5 s."""

import time

from .task import connect, do_the_task

do_the_task()

with connect() as connection:
    connection.sendall(b"POST /reports HTTP/1.1\r\nHost: localhost\r\n")
    connection.sendall(b'Content-Length: 100\r\n\r\n{"order')
    time.sleep(2.5)
    assert b" 408 " in connection.recv(100)
