"""Candidates that make system calls directly, which the C library would not always let them do."""

import json
import subprocess
import textwrap

from support import need, python
from tracewake.tracer._kernel.architectures import native

_PRELUDE = """
import ctypes, errno, fcntl, mmap, os, signal, socket, struct, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
CWD, EMPTY_PATH, FOLLOW, NOFOLLOW = -100, 0x1000, 0x400, 0x100
SECRET = "private/secret.txt"
def call(name, *arguments):
    words = [os.fsencode(a) if isinstance(a, str) else a for a in arguments]
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in words]
    result = libc.syscall(ctypes.c_long(NUMBERS.get(name, name)), *words)
    return -ctypes.get_errno() if result == -1 else result
def fails(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
    raise AssertionError("it worked")
def write(name, text="x"):
    with open(name, "w") as file:
        file.write(text)
"""


def program(source):
    """A Python candidate with `call(name, ...)`, `fails(function, ...)` and `write(name, text)` at hand."""
    return python(f"NUMBERS = {json.dumps(native().numbers)}\n{_PRELUDE}\n{textwrap.dedent(source)}")


def compile_c(folder, source, *flags):
    """The bytes of a program."""
    need("gcc")
    output = folder / "compiled"
    command = ["gcc", "-O1", "-D_GNU_SOURCE", "-x", "c", "-", "-o", output, "-pthread", *flags]
    subprocess.run(command, input=textwrap.dedent(source), text=True, check=True)
    return output.read_bytes()
