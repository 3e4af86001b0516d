"""Runs a command through the command line, and acts from outside whenever the command asks for it."""

import json
import os
import subprocess
import sys

import psutil

from support import TOOLCHAINS, TRACEWAKE, Traced, as_user
from tracewake.policy import review
from tracewake.policy._reporting.run_patch import RunPatch
from tracewake.records import open_record
from tracewake.tracer import StepResult

PAUSE = "echo pause; read _"
"""In a script: wait until the test has acted."""

# A remount makes the kernel forget the file system's unused names and inodes, as when memory is short.
_EVICT = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
assert libc.setns(os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY), 0) == 0
assert libc.mount(None, b"/workspace", None, 32 | 2 | 4, None) == 0
"""


def evict(process):
    """Needs root, and otherwise does nothing."""
    if os.geteuid() == 0:
        inside = psutil.Process(process.pid).children(recursive=True)[-1]
        subprocess.run([sys.executable, "-I", "-S", "-c", _EVICT, str(inside.pid)], check=True)


def give(folder, user):
    for path in (folder, *folder.rglob("*")) if user else ():
        os.lchown(path, user, user)


def paced_run(workspace, command, *options, policy=None, user=None, on_pause=None, name="record"):
    """The record goes beside the workspace. `on_pause` is called with the process of `tracewake run`."""
    record = workspace.parent / name
    if policy:
        (workspace.parent / "policy.json").write_text(json.dumps(policy))
        options = ("--policy", workspace.parent / "policy.json", *options)
    options = ("--json", "--workspace", workspace, "--out", record, *options)
    prefix = [] if user is None else as_user(user)
    environment = os.environ | {"PATH": ":".join([*(f"{it}/bin" for it in TOOLCHAINS), "/usr/bin", "/bin"])}
    argv = [*prefix, *TRACEWAKE, "run", *map(str, options), "--", *command]
    pipes, lines = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}, []
    with subprocess.Popen(argv, env=environment, bufsize=0, **pipes) as process:
        for line in process.stderr:
            if line == b"pause\n":
                on_pause(process)
                process.stdin.write(b"\n")
            else:
                lines.append(line)
    assert record.exists(), b"".join(lines).decode()
    opened = open_record(record)
    return Traced(opened, review(opened), StepResult(1, opened.exit_code, b"".join(lines), b"", False))


def patch(run):
    return b"".join(line for line, _ in RunPatch(run.record, None, []).lines(for_reading=False))


def is_overlay(run):
    return list(run.record.marks)[-1].untraced is not None
