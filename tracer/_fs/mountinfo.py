"""Translates a path under a tracee's own mounts into the observer's path for the same file."""

import os
import stat

from tracewake.records._format.events import SCRATCH
from tracewake.records._support.text import decode
from tracewake.tracer._fs.resolver import DELETED, FD_DIRECTORY, lstat
from tracewake.tracer._kernel import libc, procfs
from tracewake.tracer._kernel.mount_table import MountEntry, own_table, parse_table
from tracewake.tracer._state.tasks import Tracee, UnreadableArgumentError

_USUAL_MOUNT_POINTS = {b"proc": b"/proc", b"devpts": b"/dev/pts", b"sysfs": b"/sys"}
_SCRATCH_KINDS = (b"tmpfs", b"ramfs", b"mqueue")
SUPPORTED_KINDS = frozenset({*_USUAL_MOUNT_POINTS, *_SCRATCH_KINDS})
_MAX_MOUNTS = 1 << 17


class MountTranslator:
    def __init__(self, preferred: tuple[bytes, ...]) -> None:
        """If bind mounts give a file several paths, the first `preferred` directory that has it wins."""
        self._preferred = preferred
        self._own: dict[bytes, list[MountEntry]] = {}
        """The observer's mounts, by device."""
        self._known: dict[int, MountEntry] = {}
        """Every mount seen, by id. A detached mount has left mountinfo, but an open fd can still use it."""
        self._fresh: set[int] = set()
        memory = libc.memfd_create("")
        self._memory_device = os.fstat(memory).st_dev
        os.close(memory)

    def changed(self) -> None:
        self._fresh.clear()

    def read_mounts(self, task: Tracee) -> dict[bytes, bytes]:
        """Read a tracee's mountinfo and the observer's. Return the type of each of the tracee's devices."""
        try:
            found = parse_table(procfs.read(b"/proc/%d/mountinfo" % task.tid), root_of(task))
        except OSError:
            found = {}  # The tracee was killed.
        # Read the observer's table last, or a mount that another program adds meanwhile seems the tracee's.
        own = parse_table(own_table(), b"")
        self._own = {}
        for mount in sorted(own.values(), key=lambda mount: (len(mount.root), len(mount.point))):
            self._own.setdefault(mount.device, []).append(mount)
        if len(self._known) > _MAX_MOUNTS:
            self._known.clear()
        self._known |= found | own
        self._fresh |= found.keys() | own.keys()
        return {mount.device: mount.kind for mount in found.values()}

    def new_unsupported_type(self, task: Tracee, before: dict[bytes, bytes]) -> str | None:
        """Return the type of a file system mounted since `before` whose paths cannot be translated."""
        devices = self.read_mounts(task)
        kinds = {devices[device] for device in devices.keys() - before.keys() - self._own.keys()}
        return next(map(decode, sorted(kinds - SUPPORTED_KINDS)), None)

    def translate(self, task: Tracee, handle: bytes, text: bytes) -> bytes:
        """Return the observer's path for the file behind `handle`, a /proc link whose target is `text`."""
        if not text.startswith(b"/"):
            return text
        try:
            found = os.stat(handle)
            if _is_at(found, text) or found.st_dev == self._memory_device:
                return text
            number = libc.mount_id(handle)
        except FileNotFoundError:
            if not FD_DIRECTORY.match(text):
                raise
            return text
        path = self._via_mount(task, number, text, found, must_exist=True) if number in self._fresh else None
        if path is None:
            self.read_mounts(task)
            path = self._via_mount(task, number, text, found, must_exist=False)
        if path is None:
            message = f"{decode(text)} is on a mount that leads to no file that the observer can name"
            raise UnreadableArgumentError(message)
        return path

    def _via_mount(
        self, task: Tracee, number: int, text: bytes, found: os.stat_result, must_exist: bool
    ) -> bytes | None:
        """Translate a path on mount `number`. With `must_exist`, reject a path that lstat cannot confirm."""
        is_device = stat.S_ISCHR(found.st_mode) or stat.S_ISBLK(found.st_mode)
        if (mount := self._known.get(number)) is None:
            return None
        below = _below(text.rstrip(b"/"), mount.point)
        if mount.device in self._own:
            # The mount may have been moved or detached since it was read, so try every suffix of the path.
            tails = (text[at:] for at in range(len(text) + 1) if text[at : at + 1] in (b"/", b""))
            for tail in tails if below is None else (below, *tails):
                for path in self._paths(mount, tail, text):
                    if _is_at(found, path):
                        return path
            if must_exist or below is None or not (paths := self._paths(mount, below, text)):
                return None
            path = paths[0]
            # lstat cannot confirm a deleted or inaccessible file, nor one in /proc, where files vanish with
            # their process and /proc/sys differs between namespaces.
            return path if text.endswith(DELETED) or mount.kind == b"proc" or _is_inaccessible(path) else None
        if mount.kind in _SCRATCH_KINDS:
            return None if is_device else SCRATCH + text
        if mount.kind not in _USUAL_MOUNT_POINTS or below is None:
            return None
        inner = mount.root + below
        return _USUAL_MOUNT_POINTS[mount.kind] + (_in_proc(task, inner) if mount.kind == b"proc" else inner)

    def _paths(self, mount: MountEntry, tail: bytes, text: bytes) -> list[bytes]:
        """Return the observer's possible paths for a file, best first. `text` is the tracee's path."""
        rests = ((own.point, _below(mount.root + tail, own.root)) for own in self._own[mount.device])
        return sorted(
            (point + rest or b"/" for point, rest in rests if rest is not None),
            key=lambda path: [*(_below(path, it) is None for it in self._preferred), not text.endswith(path)],
        )


def root_of(task: Tracee) -> bytes:
    """Return a tracee's root directory. After a chroot, the targets of its /proc links start with this."""
    return os.readlink(b"/proc/%d/root" % task.tid).rstrip(b"/")


def _below(path: bytes, directory: bytes) -> bytes | None:
    if path == directory + DELETED:
        return b""
    return path[len(directory) :] if (path + b"/").startswith(directory + b"/") else None


def _is_at(found: os.stat_result, path: bytes) -> bool:
    there = lstat(path)
    is_same = there is not None and os.path.samestat(found, there)
    return is_same and libc.has_no_symlinks(os.path.dirname(path))


def _is_inaccessible(path: bytes) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _in_proc(task: Tracee, inner: bytes) -> bytes:
    """Translate a path in a nested /proc. Its pids are another namespace's, so `mem` is never `self`."""
    number, slash, rest = inner[1:].partition(b"/")
    if not number.isdigit():
        return inner
    if inner.endswith(b"/mem"):
        return b"/0/" + rest
    return b"/self" + slash + rest if int(number) == task.ids()[0][-1] else inner
