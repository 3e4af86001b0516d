"""Finds the fds and mappings that the tracees have of an overlay's files.

A mapping shows the layer that its file was in when it was opened. So if a file is opened for reading, and is
then copied up and written, a mapping through that first fd keeps the old content.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import procfs
from tracewake.tracer._state.files import ResolvedFile

_MAX_READERS = 4


class LowerHandles:
    def __init__(self) -> None:
        self._readers: dict[bytes, tuple[int, ...]] = {}
        """For each path, the processes that last opened it for reading."""
        self._mapped: set[bytes] = set()
        self._outdated: set[tuple[bytes, int]] = set()
        """Each path that has been written, with a process that had it open from before."""

    def opened(self, path: bytes, pid: int) -> None:
        self._readers[path] = (pid, *self._readers.get(path, ())[: _MAX_READERS - 1])
        self._outdated.discard((path, pid))

    def maps_old_content(self, path: bytes, pid: int) -> bool:
        """Call this for each new mapping. It is taken to be through a writable fd if the process has one."""
        self._mapped.add(path)
        return (path, pid) in self._outdated and _writable(pid, path) == {False}

    def is_mapped_at_write(self, path: bytes) -> bool:
        """Call this when a file has just been copied up to be written. No mapping can be of the copy yet."""
        self._outdated.update(
            (path, pid) for pid in set(self._readers.get(path, ())) if False in _writable(pid, path)
        )
        if path not in self._mapped:
            return False
        # A nested sandbox may have the file in another directory.
        shared = re.compile(rb"^\S+ ...s .*/%s$" % re.escape(os.path.basename(path)), re.MULTILINE)
        for pid in _tracees():
            with suppress(OSError):
                if shared.search(procfs.read(b"/proc/%d/maps" % pid)):
                    return True
        return False


def is_any_open(files: Iterable[ResolvedFile]) -> bool:
    """Whether a tracee has one of these open, or as its working directory."""
    wanted = {(it.stat.st_dev, it.stat.st_ino) for it in files if it.stat}
    return any((it.st_dev, it.st_ino) in wanted for pid in _tracees() for _, it in _open_files(pid))


def _writable(pid: int, path: bytes) -> set[bool]:
    """For a process's fds of this file, whether they can write. The mode of an fd's link shows that."""
    file = ResolvedFile(path, lstat(path), path)
    links = (lstat(link) for link, found in _open_files(pid) if file.is_same(found))
    return {bool(link.st_mode & stat.S_IWUSR) for link in links if link}


def _open_files(pid: int) -> Iterator[tuple[bytes, os.stat_result]]:
    links = [b"/proc/%d/cwd" % pid, b"/proc/%d/root" % pid]
    with suppress(OSError):
        links += (b"/proc/%d/fd/%s" % (pid, name) for name in os.listdir(b"/proc/%d/fd" % pid))
    for link in links:
        with suppress(OSError):
            yield link, os.stat(link)


def _tracees() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
