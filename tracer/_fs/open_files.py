"""Tells when no tracee can write to a file any more, for files whose writes the observer does not see."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from tracewake.records import Event, Operation
from tracewake.tracer._kernel import procfs

Inode = tuple[int, int]


class OpenFiles:
    """A close is not traced, so it looks in /proc at each fork and whenever `check` is called."""

    OPERATIONS = (Operation.SPAWN, Operation.EXIT)
    """Those of the events that `on_event` needs."""

    def __init__(self, on_closed: Callable[[Inode], None]) -> None:
        self._on_closed = on_closed
        self._held: dict[int, set[Inode]] = {}
        """By pid, the files that the process may still have open or mapped."""
        self._holders: Counter[Inode] = Counter()

    def __contains__(self, inode: Inode) -> bool:
        return inode in self._holders

    def add(self, pid: int, inode: Inode) -> None:
        if inode not in (held := self._held.setdefault(pid, set())):
            held.add(inode)
            self._holders[inode] += 1

    def on_event(self, event: Event) -> None:
        if event.pid not in self._held:
            return
        if event.operation is Operation.EXIT:
            self._keep_only(event.pid, set())
        elif event.operation is Operation.SPAWN and (child := event.extra.child):
            for inode in _still_held(child, self._held[event.pid]):
                self.add(child, inode)
            self._keep_only(event.pid, _still_held(event.pid, self._held[event.pid]))

    def check(self) -> None:
        for pid, held in list(self._held.items()):
            self._keep_only(pid, _still_held(pid, held))

    def _keep_only(self, pid: int, kept: set[Inode]) -> None:
        for inode in self._held.pop(pid) - kept:
            self._holders[inode] -= 1
            if not self._holders[inode]:
                del self._holders[inode]
                self._on_closed(inode)
        if kept:
            self._held[pid] = kept


def _still_held(pid: int, files: set[Inode]) -> set[Inode]:
    """Compare only inode numbers: on btrfs and overlayfs, `maps` names another device than stat does."""
    numbers = set()
    try:
        # A program maps a file before it closes it, so read the descriptors first.
        for fd in os.listdir(b"/proc/%d/fd" % pid):
            with suppress(FileNotFoundError):
                numbers.add(os.stat(b"/proc/%d/fd/%s" % (pid, fd)).st_ino)
        if any(number not in numbers for _, number in files):
            mappings = (line.split(None, 5) for line in procfs.read(b"/proc/%d/maps" % pid).splitlines())
            numbers.update(int(fields[4]) for fields in mappings if fields[1].endswith(b"s"))
    except OSError:
        return set(files)
    return {inode for inode in files if inode[1] in numbers}
