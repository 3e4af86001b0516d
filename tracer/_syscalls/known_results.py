"""Tells at a syscall's entry that its result is certain, so that the syscall needs no exit stop.

That is so for two kinds of syscall, which make up most of a program's start: an open of a system file that
has been opened before, and a read-only mapping of a system file. Each check here rules out one way in which
the kernel could answer differently. docs/reference/observing.md lists the rare ways that remain.
"""

import mmap
import os
import resource
import stat
import struct
from typing import NamedTuple

from tracewake.records import Event
from tracewake.records._format.syscalls import FollowMode
from tracewake.tracer._fs.fixed_paths import FixedPaths
from tracewake.tracer._kernel import libc, procfs
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import Tracee, UnreadableArgumentError
from tracewake.tracer._syscalls.syscall import Syscall, TraceContext

LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_AS)
_PLAIN_MAPPINGS = (mmap.MAP_PRIVATE, mmap.MAP_PRIVATE | libc.MAP_DENYWRITE, mmap.MAP_SHARED)
_MAX_MAPPING_BYTES = 1 << 30
_MAX_REMEMBERED = 1 << 14

_FileStamp = tuple[int, int, int] | None


class _ProcessFiles(NamedTuple):
    """The observer's fds for /proc/PID/maps and /proc/PID/fd."""

    maps: int
    fds: int


class KnownResults:
    """`_compiled/stops.c` reads the public attributes too."""

    def __init__(self, context: TraceContext) -> None:
        self._context = context
        self._paths = FixedPaths(context.is_runtime, context.is_host)
        self.opens: dict[tuple[bytes, int], tuple[Event, _FileStamp]] = {}
        """By name and flags, the event of an open that no tracee can make end differently."""
        self.mappings: dict[bytes, Event] = {}
        """By path, the event of a mapping of a file that no tracee can change."""
        self.has_fixed_content = self._paths.has_fixed_content
        self.max_fds = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        """The lowest limit on open files that any tracee has had."""
        self.knows_mappings = resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY
        self.knows_opens = procfs.can_query_maps()
        self.process_files: dict[int, _ProcessFiles] = {}
        self._max_processes = min(32, 1 + self.max_fds // 32)
        """Each takes two of the observer's fds. Under a low limit, the decoders need nearly all of them."""

    def remember_open(self, task: Tracee, name: bytes, flags: int, event: Event) -> None:
        """Offer the event of a read-only open that succeeded, or that failed with ENOENT."""
        resolver = self._context.resolver
        if (
            resolver.is_nested
            or len(self.opens) >= _MAX_REMEMBERED
            or not self._paths.may_have_fixed_way(name)
        ):
            return
        file = resolver.resolve(task, b"/", name, FollowMode.FOLLOW)
        is_plain = file.stat is None if event.errno else file.is_file or file.is_directory
        if is_plain and file.path == event.path and self._paths.has_fixed_way(file):
            stamp = _stamp(name)
            # The file may just have come or gone. `earlier_open` in C takes a stamp of None for ENOENT.
            if (stamp is None) == (file.stat is None):
                self.opens[name, flags] = event, stamp

    def remember_mapping(self, path: bytes, event: Event) -> None:
        """Offer the event of a mapping for which `will_map` held. `path` is the target of its fd's link."""
        if event.path == path and len(self.mappings) < _MAX_REMEMBERED and self.has_fixed_content(path):
            self.mappings[path] = event

    def earlier_open(self, name: bytes, flags: int) -> Event | None:
        """Return the remembered event, unless a program such as a package manager has changed the file."""
        if (known := self.opens.get((name, flags))) is None:
            return None
        event, stamp = known
        is_unchanged = not os.access(name, os.F_OK) if event.errno else _stamp(name) == stamp
        return event if is_unchanged else None

    def will_repeat_open(self, task: Tracee, address: int, name: bytes) -> bool:
        """Whether an open of `name`, which was read at `address`, is sure to end as `earlier_open` did."""
        process = task.process
        if not (self.knows_opens and process.has_own_memory) or process.stepped:
            return False
        try:
            files = self.process_files.get(process.pid) or self.open_process_files(process.pid)
            # The kernel reads the name again. Another process could change it in a shared or writable file.
            source = procfs.private_mapping_at(files.maps, address, len(name) + 1)
            has_room = os.fstat(files.fds).st_size < self.max_fds
        except OSError:
            return False
        return has_room and source is not None and (not source or self.has_fixed_content(source))

    def will_map(self, call: Syscall, file: ResolvedFile) -> bool:
        """Whether this mmap is sure to succeed."""
        address, length, protection, flags, _, offset = call.arguments
        process = call.task.process
        return (
            self.knows_mappings
            and not (address or offset or process.other_threads or process.stepped)
            and protection == mmap.PROT_READ
            and flags in _PLAIN_MAPPINGS
            and 0 < length <= _MAX_MAPPING_BYTES
            and file.is_file
            and self._paths.is_system_path(file.path)
            # The mode of an fd's link in /proc shows whether it is open for reading.
            and bool(os.lstat(file.handle).st_mode & stat.S_IRUSR)
        )

    def forget(self, pid: int) -> None:
        """Call this at a process's exec and at its end."""
        for fd in self.process_files.pop(pid, ()):
            os.close(fd)

    def stop_knowing_opens(self) -> None:
        self.knows_opens = False

    def stop_knowing_mappings(self) -> None:
        self.knows_mappings = False

    def forget_opens(self) -> None:
        self.opens.clear()

    def limit_changes(self, which: int, soft_limit: int) -> None:
        if which == resource.RLIMIT_NOFILE:
            self.max_fds = min(self.max_fds, soft_limit)
        elif soft_limit < 2**64 - 1:
            self.stop_knowing_mappings()

    def open_process_files(self, pid: int) -> _ProcessFiles:
        if len(self.process_files) >= self._max_processes:
            self.forget(next(iter(self.process_files)))
        maps = os.open(b"/proc/%d/maps" % pid, os.O_RDONLY)
        try:
            files = self.process_files[pid] = _ProcessFiles(maps, os.open(b"/proc/%d/fd" % pid, os.O_PATH))
        except OSError:
            os.close(maps)
            raise
        return files


def _stamp(name: bytes) -> _FileStamp:
    try:
        found = os.stat(name)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_ctime_ns


def restrict_self(call: Syscall) -> None:
    """Decode landlock_restrict_self, after which an open can fail for one process and not for another."""
    if known := call.context.known_results:
        known.stop_knowing_opens()


def lock_memory(call: Syscall) -> None:
    """Decode mlockall, after which a mapping can fail for the limit on locked memory."""
    if known := call.context.known_results:
        known.stop_knowing_mappings()


def set_limit(call: Syscall) -> None:
    """Decode setrlimit or prlimit64, which has the pid as an extra first argument."""
    position = int(call.name == "prlimit64")
    if (known := call.context.known_results) and (address := call.arguments[position + 1]):
        try:
            (soft_limit,) = struct.unpack("Q", call.task.read(address, 8))
        except UnreadableArgumentError:
            soft_limit = 0
        known.limit_changes(call.integer(position), soft_limit)
