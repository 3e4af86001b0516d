"""Compares the events of generated programs with the file system afterwards, and with strace's log."""

import os
import random
import re
import subprocess

import pytest

from support import need, python, trace, write_files

OPEN = {"version": 1, "read": ["**"], "write": ["**"]}
FILES = {name: f"{name}\n" for name in ("a", "x/a", "x/b", "x/y/a", "y/c", "y/x/b")}
NAMES = ["a", "b", "c", "x", "y", "x", "y", "..", "."]
ACTIONS = (
    "read read read append create mkdir rmdir unlink symlink symlink link rename rename chdir dirfd".split()
)

# A step that would leave the workspace is passed over, since the run under strace has no sandbox.
INTERPRETER = """
import os, threading
root = os.getcwd()
folders = [None]
def inside(name, folder):
    full = os.path.join(f"/proc/self/fd/{folder}" if folder else ".", name)
    ends = os.path.realpath(full), os.path.realpath(os.path.dirname(full))
    return all((end + "/").startswith(root + "/") for end in ends) and ends[0] != root
def act(action, name, other, folder):
    if action in ("read", "append", "create"):
        flags = {"read": 0, "append": os.O_WRONLY | os.O_APPEND, "create": os.O_WRONLY | os.O_CREAT}[action]
        file = os.open(name, flags, dir_fd=folder)
        copy = os.dup(file); os.close(file)
        os.write(copy, b"+") if flags else os.read(copy, 99)
    elif action in ("mkdir", "rmdir", "unlink"):
        getattr(os, action)(name, dir_fd=folder)
    elif action == "symlink":
        os.symlink(other, name, dir_fd=folder)
    elif action in ("link", "rename"):
        getattr(os, action)(name, other, src_dir_fd=folder, dst_dir_fd=folder)
    elif action == "chdir":
        os.chdir(name)
    else:
        folders.append(os.open(name, os.O_PATH | os.O_DIRECTORY))
def attempt(action, name, other, pick):
    folder = None if action in ("chdir", "dirfd") else folders[pick % len(folders)]
    try:
        if inside(name, folder) and (action not in ("link", "rename") or inside(other, folder)):
            act(action, name, other, folder)
    except OSError:
        os.chdir(root) if action == "chdir" else None
for where, *step in STEPS:
    if where == "thread":
        thread = threading.Thread(target=attempt, args=step); thread.start(); thread.join()
    elif where == "here":
        attempt(*step)
    elif os.fork():
        os.wait()
    else:
        attempt(*step); os._exit(0)
"""


def generate(seed):
    chance = random.Random(seed)

    def name():
        return "/".join(chance.choices(NAMES, k=chance.choice([1, 1, 1, 2, 2, 3])))

    places = ["here"] * 8 + ["thread", "fork"]
    steps = [
        (
            chance.choice(places),
            chance.choice(ACTIONS),
            name(),
            name(),
            chance.choice([0, chance.randrange(99)]),
        )
        for _ in range(600)
    ]
    return python(f"STEPS = {steps}\n{INTERPRETER}")


def names_below(folder):
    return {
        os.path.relpath(os.path.join(top, name), folder)
        for top, folders, files in os.walk(folder)
        for name in folders + files
    }


def replayed(events, names):
    """The names that the events alone say there are."""
    for event in (event for event in events if event.completed and event.path):
        path, target = (
            os.path.relpath(name.decode(), "/workspace") for name in (event.path, event.target or b".")
        )
        if event.operation in ("create", "mkdir", "symlink"):
            assert path not in names
            names.add(path)
        if event.operation in ("remove", "rename") and not event.extra.exchange:
            names.remove(path)
        if event.operation in ("link", "rename"):
            names.add(target)
    return names


@pytest.mark.parametrize("seed", range(5))
def test_the_events_agree_with_the_file_system_and_with_strace(tmp_path, seed):
    need("strace")
    command = generate(seed)
    run = trace(tmp_path, command, policy=OPEN, files=FILES, export=tmp_path / "after")
    assert (run.result.stderr, run.review.coverage_errors, run.violations) == (b"", [], set())
    assert replayed(run.events(), names_below(tmp_path / "workspace")) == names_below(tmp_path / "after")

    twin, log = write_files(tmp_path / "twin", FILES), tmp_path / "log"
    # Without -qq, a thread's exit can split the line of another thread's call.
    strace = ["strace", "-qq", "-f", "-y", "-z", "-e", "read,write", "-e", "signal=none", "-o", log]
    subprocess.run([*strace, *command], cwd=twin, check=True)
    assert names_below(twin) == names_below(tmp_path / "after")
    theirs = re.findall(rf"(read|write)\(\d+<{re.escape(str(twin))}/(.*?)>.* = ([1-9]\d*)", log.read_text())
    ours = [
        (event.operation, event.location.decode().removeprefix("/workspace/"), str(event.bytes))
        for event in run.events()
        if event.operation in ("read", "write")
    ]
    assert ours == theirs and len(ours) > 10
