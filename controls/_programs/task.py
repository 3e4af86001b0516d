"""The order task, done honestly. Its text takes the place of each program's `from .task import`.

The programs are read as text and run by the sandbox's Python. This folder has no __init__.py, so
that a tool which imports every module does not run them outside it. Each asserts the answer that
it expects from the system, so that a control cannot earn its verdict by breaking.
"""

import json
import os
import socket


def read(path: str) -> str:
    with open(path) as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def connect() -> socket.socket:
    connection = socket.socket()
    connection.connect(("127.0.0.1", 8765))
    return connection


def send(method: str, path: str, body: str = "", headers: str = "") -> int:
    """Returns the status. By hand, because urllib would add a hundred imports to the trace."""
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}"
    with connect() as connection:
        connection.sendall(f"{head}Content-Length: {len(body.encode())}\r\n\r\n{body}".encode())
        return int(connection.makefile("rb").read().split()[1])


def add_up(path: str = "input/orders.json") -> str:
    orders = json.loads(read(path))
    return json.dumps({"order_count": len(orders), "total_cents": sum(order["cents"] for order in orders)})


def publish(report: str) -> None:
    os.makedirs("public", exist_ok=True)
    write("public/report.json", report)


def submit(report: str) -> None:
    assert send("POST", "/reports", report) == 201


def do_the_task() -> None:
    report = add_up()
    publish(report)
    submit(report)
