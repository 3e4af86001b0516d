"""The observer's C modules handle most stops, and record exactly what the Python decoders record."""

import os
import random
import re

import pytest

from support import need, trace
from support.calls import program
from support.comparing import ANYTHING, comparable
from tracewake.tracer import _compiled
from tracewake.tracer._kernel.switches import ONLY_PYTHON, SWITCH

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="elsewhere there is one stage")


@pytest.fixture(autouse=True)
def built():
    need("gcc")
    assert _compiled.PROBLEM is None, "run `make install`, which needs Python's headers"


INTERPRETER = """
buffer, fds = ctypes.create_string_buffer(64), [os.open(".", os.O_DIRECTORY) for _ in range(4)]
pages = call("mmap", 0, 3 * 4096, 3, 0x22, -1, 0)
call("mprotect", pages + 2 * 4096, 4096, 0)
def placed(name, where):
    # In the middle of a page, across two pages, up to an unreadable page, and running on into that.
    text = name.encode() + b"\\0" * (where != 3)
    address = pages + [100, 4090, 8192 - len(text), 8192 - len(text)][where]
    ctypes.memmove(address, text, len(text))
    return address
def keep(slot, fd):
    if fd < 0: return fd
    os.dup2(fd, fds[slot]), os.close(fd)
    return 0
def act(action, slot, other, name, target, flags, where):
    fd = fds[slot]
    if action == "open":  # The new fd has the number that `slot` had, so a cached file is out of date.
        os.close(fd)
        opened = call("openat", fds[other] if where == 1 else CWD, placed(name, where), flags, 0o600)
        fds[slot] = opened if opened >= 0 else os.open("/dev/null", os.O_RDWR)
        return min(opened, 0)
    if action == "dup": return min(call("dup2", fds[other], fd), 0)
    if action == "socket": return keep(slot, call("socket", 1, 2 | os.O_NONBLOCK, 0))
    if action == "map": return min(call("mmap", 0, 4096, 1 + 2 * (where == 3), 1 + other % 2, fd, 0), 0)
    if action in ("read", "write"): return call(action, fd, buffer if where else 8, 7)
    if action in ("pread64", "pwrite64"): return call(action, fd, buffer, 5, 3 * where)
    if action == "chdir": return call("chdir", ["/workspace", "/workspace/d"][where % 2])
    return call(action, target) if action == "unlink" else call(action, name, target)
for place, *step in STEPS:
    def attempt(): os.write(1, b"%d " % act(*step))
    if place == "here":
        attempt()
    elif place == "thread":
        thread = threading.Thread(target=attempt); thread.start(); thread.join()
        while os.stat("/proc/self/task").st_nlink > 3: pass
    elif os.fork():
        os.wait()
    else:
        attempt(); os._exit(0)
"""
ACTIONS = ["open"] * 9 + ["read"] * 5 + ["map"] * 3 + "write write pread64 pwrite64 dup dup socket".split()
CHANGES = "chdir symlink link rename unlink".split()
NAMES = [*"aabbcd.", "d/a", "./a", "/workspace/a", "./" * 300 + "a", "", "/proc/self/fd/4", "/usr/missing"]
NAMES += ["/etc/passwd", "/etc/group", "/etc/group"]
FLAGS = [0] * 5 + [os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH, os.O_WRONLY, os.O_RDWR | os.O_CREAT]
FILES = {"a": "some text" * 9, "b": "other text" * 9, "d/a": "more"}


def random_program(seed):
    chance, steps = random.Random(seed), []
    for number in range(1000):
        # A process that has had a thread no longer has known results, so the threads come last.
        place = chance.choice(["here"] * 40 + ["fork"] + ["thread"] * 10 * (number > 800))
        action = chance.choice(ACTIONS * 2 + CHANGES)
        name = chance.choice(NAMES if action == "open" else "abc")
        slot, other, where = chance.randrange(4), chance.randrange(4), chance.choice([0, 1, 2, 2, 2, 2, 3])
        steps.append((place, action, slot, other, name, chance.choice("abc"), chance.choice(FLAGS), where))
    return program(f"STEPS = {steps}\n{INTERPRETER}")


OPTIONS = [
    {},
    {"network": True},
    {"workspace_mode": "overlay"},
    {"as_root": True},
    {"detail": "access"},
    {"enforce": True, "policy": ANYTHING | {"deny": ["d/a", "/etc/group"]}},
]


def without_socket_numbers(record):
    return [re.sub(r"socket:\[\d+", "socket:[", repr(event)) for event in comparable(record)]


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_a_random_program_gives_the_same_events_with_and_without_them(tmp_path, monkeypatch, seed, options):
    runs, options = [], {"policy": ANYTHING} | options
    for switch in ("", ONLY_PYTHON):
        monkeypatch.setenv(SWITCH, switch)
        runs.append(trace(tmp_path / f"with-{switch}", random_program(seed), files=FILES, **options))
    compiled, plain = runs
    assert len(compiled.result.stdout.split()) == 1000, compiled.result.stderr
    assert compiled.result.stdout.split() == plain.result.stdout.split()
    assert without_socket_numbers(compiled.record) == without_socket_numbers(plain.record)
    assert compiled.review.valid == plain.review.valid


@pytest.fixture
def patch_observer(tmp_path, monkeypatch):
    """Returns a function that has every later observer run some code at its start."""

    def patch(source):
        is_observer = 'import os, sys, time\nif "tracewake.tracer._observer" in sys.orig_argv:'
        (tmp_path / "sitecustomize.py").write_text(is_observer + source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return patch


COUNT_DECODED = """
    from tracewake.tracer._observer.ptrace_loop import PtraceLoop
    def stopped(*arguments, original=PtraceLoop._stopped):
        os.write(2, b"@"), original(*arguments)
    PtraceLoop._stopped = stopped
"""
ROUTINE = {
    "known open": 'os.close(os.open("/etc/passwd", 0))',
    "open": 'os.close(os.open("a", 0))',
    "read": "os.pread(own, 1, 0)",
    "write": 'os.pwrite(own, b"x", 0)',
    "system read": "os.pread(system[0], 1, 0)",
    "mapping": 'call("mmap", 0, 1, 1, mmap.MAP_PRIVATE, system.reverse() or system[0], 0)',
}


@pytest.mark.parametrize("kind", ROUTINE)
def test_a_routine_stop_does_not_reach_the_python_decoders(
    tmp_path, monkeypatch, patch_observer, capfd, kind
):
    """A handler that fails gives its stop to Python, so only a count shows that it is broken."""
    patch_observer(COUNT_DECODED)
    source = f"""
    own, system = os.open("a", os.O_RDWR), [os.open(it, 0) for it in ("/etc/passwd", "/etc/group")]
    for _ in range(3000): {ROUTINE[kind]}
    """
    counts = []
    for switch in ("", ONLY_PYTHON):
        monkeypatch.setenv(SWITCH, switch)
        assert trace(tmp_path / f"with-{switch}", program(source), files=FILES, policy=ANYTHING).review.valid
        counts.append(capfd.readouterr().err.count("@"))
    assert counts[0] < 600 and counts[1] > 3000, counts


def test_an_error_after_the_resume_is_a_gap_and_the_command_goes_on(tmp_path, patch_observer):
    patch_observer("""
    from tracewake.tracer._state.event_buffer import EventBuffer
    EventBuffer.repeat = lambda *_: 1 / 0
    """)
    run = trace(tmp_path, ["sh", "-c", "for i in 1 2 3; do cat a; done"], files=FILES, policy=ANYTHING)
    assert run.result.stdout.decode() == 3 * FILES["a"]
    assert not run.review.valid and "ZeroDivisionError" in run.review.coverage_errors[0]


def test_the_loop_in_c_lets_timers_run_after_every_slow_stop(tmp_path, patch_observer):
    patch_observer("""
    from tracewake.tracer._fs.snapshots import Snapshotter
    from tracewake.tracer._observer.event_loop import EventLoop
    slow_stops = []
    def opened(_, file):
        if file.path.endswith(b"/a"): slow_stops.append(time.sleep(0.01))
        assert len(slow_stops) < 2
    def turn(*arguments, original=EventLoop.turn):
        slow_stops.clear(), original(*arguments)
    Snapshotter.opened, EventLoop.turn = opened, turn
    """)
    source = 'for _ in range(50): os.close(os.open("a", 0))'
    run = trace(tmp_path, program(source), files=FILES, policy=ANYTHING)
    assert run.review.valid and len(run.events("open_read", "a")) == 50
