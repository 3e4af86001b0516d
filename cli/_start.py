"""The command's entry point. It loads nothing heavy before the observer of a run has been forked."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from itertools import takewhile

_WITHOUT_LOCAL_OBSERVER = frozenset({"docker", "--daemon", "--print-policy", "--help", "-h"})


def _fill_closed_streams() -> None:
    """Open /dev/null on any closed fd from 0 to 2. Otherwise a file opened later would become that stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _fork_observer(arguments: list[str]) -> None:
    """Guess what the run needs, without waiting for click. A wrong guess only costs time."""
    words = {word for option in takewhile("--".__ne__, arguments) for word in option.split("=", 1)}
    if words.isdisjoint(_WITHOUT_LOCAL_OBSERVER):
        from tracewake.tracer._recorder.spawn import fork_ahead

        fork_ahead(share_input="--watch" not in words, in_place="host" in words)


def main() -> None:
    """Run the `tracewake` command with `sys.argv`, and exit with its status."""
    # Importing makes many objects and no garbage. At the default threshold, GC takes a tenth of its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    _fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    if sys.argv[1:2] == ["run"] and sys.platform == "linux":
        _fork_observer(sys.argv[2:])
    from tracewake.cli._main import _tracewake

    _tracewake(prog_name="tracewake")


def script() -> None:
    """Like `main`, for a process that does nothing else. After a run, it skips Python's teardown."""
    statuses: list[int] = []
    atexit.register(_exit_at_once, statuses)  # Handlers run in reverse, so this comes after the others.
    try:
        main()
    except SystemExit as done:
        if sys.argv[1:2] == ["run"] and isinstance(done.code, int):
            statuses.append(done.code)
        raise


def _exit_at_once(statuses: list[int]) -> None:
    """Freeing each module and object would add 10 ms to a short run, and more to a long one."""
    for status in statuses:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)
