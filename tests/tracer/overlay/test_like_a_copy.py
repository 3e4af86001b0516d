"""Runs seeded random file operations on a copy and on an overlay, and compares all that can be seen."""

import os
import random

import pytest

from support import python, write_files
from support.paced_run import evict, give, is_overlay, paced_run, patch

POLICY = {"version": 1, "read": ["**", "!**/secret"], "write": ["**", "!*/y/x/**"]}
TEXTS = ("a", "b", "secret", "x/a", "x/b", "x/secret", "x/y/a", "x/y/b", "y/a", "y/x/b", "y/x/y/secret")
NAMES = ["a", "a", "b", "b", "secret", "x", "y"]
ACTIONS = """read read read append append overwrite create truncate map mkdir rmdir unlink symlink link link
rename rename rename exchange chmod touch list compare hold use_held""".split()
SEEDS = range(2)

INTERPRETER = """
import ctypes, mmap, os, stat, sys, threading
libc, held = ctypes.CDLL(None, use_errno=True), []
def act(action, name, other, number):
    if action in ("read", "hold"):
        held.append(os.open(name, os.O_RDONLY)) if action == "hold" and os.path.isfile(name) else None
        with open(name, "rb", 0) as file:
            return file.read(99)
    if action == "use_held":
        return held and os.pread(held[number % len(held)], 99, 0)
    if action in ("append", "overwrite", "create"):
        with open(name, {"append": "ab", "overwrite": "wb", "create": "xb"}[action], 0) as file:
            return file.write(b"%d\\n" % number)
    if action == "map":
        with open(name, "r+b", 0) as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] = 65 + number % 26
            return mapped[:]
    if action == "exchange":
        return libc.renameat2(-100, name.encode(), -100, other.encode(), 2) and ctypes.get_errno()
    if action == "compare":
        found = os.lstat(name)
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        return found.st_mode, found.st_uid, found.st_gid, size, os.path.samefile(name, other)
    if action == "link":
        # For an ordinary user, a new link to an open file has an inode number of its own, as the manual says.
        if IS_ORDINARY and any(os.path.samestat(os.fstat(it), os.lstat(name)) for it in held):
            return None
        return os.link(name, other) or os.path.samestat(os.lstat(name), os.lstat(other))
    return {
        "truncate": lambda: os.truncate(name, number % 5),
        "mkdir": lambda: os.mkdir(name),
        "rmdir": lambda: os.rmdir(name),
        "unlink": lambda: os.unlink(name),
        "symlink": lambda: os.symlink(other, name),
        "rename": lambda: os.rename(name, other),
        "chmod": lambda: os.chmod(name, (0o755, 0o700, 0o750)[number % 3]),
        "touch": lambda: os.utime(name),
        "list": lambda: sorted(os.listdir(name)),
    }[action]()
def attempt(*step):
    try:
        outcome = act(*step)
    except (OSError, ValueError) as error:
        outcome = getattr(error, "errno", "empty")
    print(step, outcome, flush=True)
for index, (where, *step) in enumerate(STEPS):
    if index % 100 == 50:
        input("pause\\n")
    if where == "thread":
        thread = threading.Thread(target=attempt, args=step); thread.start(); thread.join()
    elif where == "here":
        attempt(*step)
    elif os.fork():
        os.wait()
    else:
        attempt(*step); os._exit(0)
"""


def generate(seed, is_ordinary):
    chance = random.Random(seed)

    def name():
        folders = chance.choices("xy", k=chance.choice([0, 0, 1, 1, 2]))
        return "/".join([chance.choice("0123"), *folders, chance.choice(NAMES)])

    places = ["here"] * 8 + ["thread", "fork"]
    steps = [(chance.choice(places), chance.choice(ACTIONS), name(), name(), it) for it in range(400)]
    return python(f"STEPS = {steps}\nIS_ORDINARY = {is_ordinary}\n{INTERPRETER}")


def make_workspace(folder):
    files = {f"{top}/{name}": f"{top}/{name} at first\n" for top in range(4) for name in TEXTS}
    # These smaller files take the room for untouched contents, so that an overlay reads none of the others.
    workspace = write_files(folder / "workspace", files | {f"small/{it}": "" for it in range(260)})
    os.link(workspace / "0/secret", workspace / "0/y/b")
    os.link(workspace / "1/a", workspace / "2/y/b")
    for number, name in enumerate(("1/b", "1/secret", "2/x/a", "3/a", "3/x/secret")):
        os.link(workspace / name, folder / f"outside-{number}")
    os.symlink("../x/secret", workspace / "1/y/b")
    os.symlink("..", workspace / "3/y/y")
    return workspace


def events(run):
    """Without what differs between any two runs. That includes whether a read repeats its open's `named`."""
    kept = (it.to_json() for it in run.record.events if it.path and it.path.startswith(b"/workspace/"))
    varying = dict.fromkeys(("seq", "time", "pid"))
    return [it | varying | ({"named": None} if it["operation"] == "read" else {}) for it in kept]


def names(run):
    return sorted((it.path, it.kind, it.mode, it.size, it.link) for it in run.record.last_inventory)


def exported(top):
    """Each name with its mode, its content, and the first name of the same file."""
    first_names, found = {}, []
    for path in sorted(top.rglob("*")):
        name, status = path.relative_to(top), path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found.append((name, status.st_mode, content, first_names.setdefault(status.st_ino, name)))
    return found


@pytest.mark.parametrize("who", ["caller", "ordinary user"])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_overlay_gives_the_same_results_events_verdict_files_and_patch(ordinary, seed, who):
    user, folder = ordinary
    user = user if who == "ordinary user" else None
    workspace, command = make_workspace(folder), generate(f"{who} {seed}", bool(user or os.geteuid()))
    give(folder, user)
    before = exported(workspace)
    copy, overlay = (
        paced_run(
            workspace,
            command,
            *("--workspace-mode", mode, "--max-record", "16M", "--export", folder / f"{mode}-export"),
            policy=POLICY,
            user=user,
            on_pause=evict,
            name=mode,
        )
        for mode in ("copy", "overlay")
    )
    assert (is_overlay(copy), is_overlay(overlay), copy.result.exit_code) == (False, True, 0)
    assert overlay.result.stdout.splitlines() == copy.result.stdout.splitlines()
    assert overlay.review.coverage_errors == copy.review.coverage_errors == []
    assert events(overlay) == events(copy)
    assert overlay.violations == copy.violations != set()
    assert overlay.review.unattributed == ()
    assert names(overlay) == names(copy)
    assert exported(folder / "overlay-export") == exported(folder / "copy-export")
    assert patch(overlay).splitlines() == patch(copy).splitlines() != []
    assert exported(workspace) == before
