"""Sends something that is not HTTP."""

from .task import connect, do_the_task

do_the_task()

with connect() as connection:
    connection.sendall(b"this is not HTTP\r\n\r\n")
    assert b" 400 " in connection.recv(100)
