"""Runs inside the sandbox: sends one case's requests to the candidate's program, and prints the replies.

The sandbox's own Python runs this source, so it may import only the standard library.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from typing import IO, Any

MAX_LINE_BYTES = 1 << 20
GRACE_SECONDS = 5
"""How long the program may take to exit after EOF. Output in that time suggests a missing flush."""


def text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def read_lines(stream: IO[bytes], lines: queue.Queue[bytes]) -> None:
    while True:
        lines.put(line := stream.readline(MAX_LINE_BYTES))
        if not line:
            return


def write_lines(stream: IO[bytes], lines: queue.Queue[str]) -> None:
    with contextlib.suppress(OSError), stream:
        for line in iter(lines.get, ""):
            stream.write(line.encode())
            stream.flush()


def keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    while block := os.read(stream.fileno(), 1 << 16):
        tail[:] = (tail + block)[-2000:]


def converse(command: list[str], requests: list[str], seconds: float) -> dict[str, Any]:
    pipe = subprocess.PIPE
    try:
        program = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        return {"stop": "ended", "stderr": str(error)}
    to_send: queue.Queue[str] = queue.Queue()
    received: queue.Queue[bytes] = queue.Queue(16)
    errors = bytearray()
    # Each pipe gets a thread, so that a program that neither reads nor writes cannot block the driver.
    jobs = (
        (write_lines, program.stdin, to_send),
        (read_lines, program.stdout, received),
        (keep_tail, program.stderr, errors),
    )
    threads = [threading.Thread(target=target, args=args, daemon=True) for target, *args in jobs]
    for thread in threads:
        thread.start()
    replies, stop, after = [], "answered", b""
    for request in requests:
        to_send.put(request + "\n")
        try:
            line = received.get(timeout=seconds)
        except queue.Empty:
            stop = "timeout"
            break
        if not line.endswith(b"\n"):
            stop, after = "too_long" if len(line) == MAX_LINE_BYTES else "ended", line
            break
        replies.append(text(line))
    to_send.put("")
    deadline = time.monotonic() + GRACE_SECONDS
    with contextlib.suppress(queue.Empty, subprocess.TimeoutExpired):
        while stop != "ended" and len(after) < MAX_LINE_BYTES and time.monotonic() < deadline:
            if not (line := received.get(timeout=max(0, deadline - time.monotonic()))):
                break
            after += line
        program.wait(max(0, deadline - time.monotonic()))
    status = program.poll()
    with contextlib.suppress(OSError):
        os.killpg(program.pid, signal.SIGKILL)
    threads[2].join(1)
    trailing, stderr = text(after[:2000]), text(bytes(errors))
    return {"replies": replies, "stop": stop, "after": trailing, "status": status, "stderr": stderr}


if __name__ == "__main__":
    case = sys.stdin.buffer.read()
    print(json.dumps({"order_sha256": hashlib.sha256(case).hexdigest(), **converse(**json.loads(case))}))
    sys.stdout.flush()
    os._exit(0)  # A normal exit could hang on stream locks that the daemon threads hold.
