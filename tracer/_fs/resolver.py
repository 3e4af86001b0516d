"""Resolves a tracee's path or fd to the real file.

The observer keeps no fd table. It asks /proc each time, so dup, exec and fds passed over a socket need no
tracking. The observer has the same root directory as the tracees.
"""

import errno
import os
import re
import stat
from typing import TypeVar

from msgspec.structs import replace

from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records._format.syscalls import FollowMode
from tracewake.tracer._kernel import libc
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import Tracee, UnreadableArgumentError

T = TypeVar("T")

STANDARD_INPUT = b"/dev/stdin"

DELETED = b" (deleted)"
MAX_SYMLINKS = 40
FD_DIRECTORY = re.compile(rb"/proc/\d+(/task/\d+)?/fd( \(deleted\))?\Z")
"""Matches /proc/PID/fd, the only open file on which stat fails once its process has exited."""
_MAX_FD_DIRECTORIES = 64
_MAX_CACHED_PATHS = 1 << 14
_NEEDS_WALK = re.compile(rb"\A/proc/|/\.{0,2}(/|\Z)|\A.{4000}", re.DOTALL)
_MAGIC_LINK = re.compile(rb"/proc/(\d+)(?:/task/(\d+))?/(?:fd/(\d+)|cwd|root|exe|map_files/[^/]+)\Z")


def lstat(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


class PathResolver:
    is_nested = False

    def __init__(
        self,
        standard_input: os.stat_result | None = None,
        is_host: bool = False,
        own_dirs: tuple[bytes, ...] = (),
        is_attached: bool = False,
    ) -> None:
        """`standard_input` is the stat of the caller's stdin, if that is a file or a named pipe."""
        self._is_host = is_host
        self._own_dirs = own_dirs
        # Somebody else's container can have a writable volume inside a read-only directory.
        folders = () if is_host or is_attached else filter(_is_read_only, SYSTEM_FOLDERS)
        prefixes = (os.fsencode(folder + "/") for folder in folders)
        self._immutable = tuple(it for it in prefixes if not any(own.startswith(it) for own in own_dirs))
        """The read-only system directories with no workspace below. Paths in them cannot change, so results
        are cached.
        """
        self._path_cache: dict[bytes, ResolvedFile] = {}
        self._stat_cache: dict[bytes, os.stat_result] = {}
        self._standard_input = standard_input
        self.fd_directories: dict[bytes, int] = {}
        """Open fds of /proc/TID/fd directories. A readlink relative to one is a third faster."""
        self._is_root = os.geteuid() == 0
        """Only root uses those fds. For others, a cached one would hide that a tracee is non-dumpable."""
        self.temporary_fds: list[int] = []

    def close_temporary_fds(self) -> None:
        """Close the fds that were needed only during this ptrace stop."""
        while self.temporary_fds:
            os.close(self.temporary_fds.pop())

    def copy_fd(self, task: Tracee, fd: int) -> int:
        return self.close_later(libc.copy_fd(task.tid, task.process.pid, fd))

    def close_later(self, fd: int) -> int:
        """Keep an fd open until the end of this ptrace stop."""
        self.temporary_fds.append(fd)
        return fd

    def read_link(self, task: Tracee, handle: bytes) -> bytes:
        """Return the target of a magic link in /proc, as a path in the observer's mount namespace."""
        return os.readlink(handle)

    def forget_standard_input(self) -> None:
        """Judge that file by its own path from now on, also if it is reached through the caller's fd."""
        self._standard_input = None

    def is_standard_input(self, handle: bytes, found: os.stat_result | None = None) -> bool:
        # In host mode the same file can also be opened by its path, and must then be judged by the path.
        if self._standard_input is None or (self._is_host and not handle.endswith(b"/fd/0")):
            return False
        return os.path.samestat(found or os.stat(handle), self._standard_input)

    def fd_link(self, task: Tracee, fd: int) -> tuple[bytes, bytes]:
        """Return the path of an fd's link in /proc, and the link's target."""
        handle = b"%s%d" % (task.fd_directory, fd)
        try:
            try:
                if self.is_nested or not self._is_root:
                    return handle, self.read_link(task, handle)
                folder = self.fd_directories.get(task.fd_directory) or self._open_fd_directory(task)
                return handle, os.readlink(b"%d" % fd, dir_fd=folder)
            except PermissionError:
                # Only root can read /proc/PID/fd of a process that has made itself non-dumpable.
                handle = b"/proc/self/fd/%d" % self.copy_fd(task, fd)
                return handle, self.read_link(task, handle)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EBADF):
                raise UnreadableArgumentError(f"descriptor {fd} is not open") from None
            raise

    def forget(self, task: Tracee) -> None:
        """Drop what is cached for a thread that has exited, since its tid can be reused."""
        if folder := self.fd_directories.pop(task.fd_directory, None):
            os.close(folder)

    def _open_fd_directory(self, task: Tracee) -> int:
        if len(self.fd_directories) >= _MAX_FD_DIRECTORIES:
            os.close(self.fd_directories.pop(next(iter(self.fd_directories))))
        folder = self.fd_directories[task.fd_directory] = os.open(task.fd_directory, os.O_PATH)
        return folder

    def resolve_fd(self, task: Tracee, fd: int) -> ResolvedFile:
        if fd == libc.AT_FDCWD:
            return self.follow_link(task, b"/proc/%d/cwd" % task.tid)
        return self.follow_link(task, *self.fd_link(task, fd))

    def follow_link(self, task: Tracee, handle: bytes, text: bytes | None = None) -> ResolvedFile:
        """Return the file behind a magic link in /proc. `text` is the link's target, if already read."""
        path = text or self.read_link(task, handle)
        if found := self._stat_cache.get(path):
            return ResolvedFile(path, found, handle)
        try:
            found = os.stat(handle)
        except FileNotFoundError:
            if not FD_DIRECTORY.match(path):
                raise
            return ResolvedFile(path, None, handle)
        if self._standard_input and self.is_standard_input(handle, found):
            return ResolvedFile(STANDARD_INPUT, found, handle)
        if path.endswith(DELETED) and not ResolvedFile(path, found, handle).is_same(lstat(path)):
            path = path.removesuffix(DELETED)
            if path.startswith(b"/memfd:"):
                path = path[1:]
        elif path.startswith(self._immutable):
            _cache(self._stat_cache, path, found)
        return ResolvedFile(as_proc_self(task, path) if path.startswith(b"/proc/") else path, found, handle)

    def start_directory(self, task: Tracee, directory: int) -> bytes:
        """Return the directory that a relative path starts from, given a dirfd or AT_FDCWD."""
        if directory == libc.AT_FDCWD:
            handle = b"/proc/%d/cwd" % task.tid
            path = os.readlink(handle)
        else:
            handle, path = self.fd_link(task, directory)
        if not path.startswith(b"/"):
            raise UnreadableArgumentError(f"descriptor {directory} is not a folder")
        return self.follow_link(task, handle, path).path if path.endswith(DELETED) else path

    def resolve(
        self, task: Tracee, start: bytes, name: bytes, last: FollowMode, root: bytes = b""
    ) -> ResolvedFile:
        """Resolve a path as the kernel does. Components after a missing one are appended unresolved."""
        if last is not FollowMode.FOLLOW or root or not name.startswith(self._immutable):
            return self._walk(task, start, name, last, root)
        if known := self._path_cache.get(name):
            return known
        found = self._walk(task, start, name, last, root)
        passed = (found.path, *(link + b"/" for link, _ in found.links))
        if b".." not in name and all(path.startswith(self._immutable) for path in passed):
            _cache(self._path_cache, name, found)
        return found

    def resolve_listed(self, task: Tracee, path: bytes) -> ResolvedFile:
        """Return the file at a path that /proc/PID/maps lists for this tracee."""
        return ResolvedFile(path, lstat(path), path)

    def is_immutable(self, path: bytes) -> bool:
        return path.startswith(self._immutable)

    def is_cached(self, name: bytes) -> bool:
        """Whether `resolve` has this path cached, and so does not need the tracee to stay stopped."""
        return name in self._path_cache

    def _walk(self, task: Tracee, start: bytes, name: bytes, last: FollowMode, root: bytes) -> ResolvedFile:
        follow = last is FollowMode.FOLLOW or (last is FollowMode.KEEP and name.endswith(b"/"))
        here = root if name.startswith(b"/") else start.rstrip(b"/")
        if not root and (
            found := _resolve_directly(name if name.startswith(b"/") else here + b"/" + name, name, follow)
        ):
            return found
        pending = parts_of(name.rstrip(b"/"))
        links: list[tuple[bytes, bytes]] = []
        while pending:
            part = pending.pop()
            if part == b"..":
                here = here if here == root else here.rpartition(b"/")[0]
                continue
            if part == b".":
                continue
            step = here + b"/" + part
            if not (pending or follow) or len(links) > MAX_SYMLINKS:
                here = step
            elif step.startswith(b"/proc/") and (magic := self._magic_link(task, step)):
                links.append((as_proc_self(task, step), magic.path))
                if not pending:
                    return replace(magic, named=name, links=tuple(links))
                here = magic.path.rstrip(b"/")
            elif (text := _link_text(task, step)) is None:
                here = step
            else:
                if here != b"/proc":
                    links.append((step, text))
                pending += parts_of(text)
                here = root if text.startswith(b"/") else here
        here = here or b"/"
        return ResolvedFile(as_proc_self(task, here), lstat(here), here, name, tuple(links))

    def _magic_link(self, task: Tracee, path: bytes) -> ResolvedFile | None:
        if not (match := _MAGIC_LINK.match(path)):
            return None
        try:
            if match[3] and int(match[1]) == task.process.pid:
                return self.resolve_fd(task, int(match[3]))
            # In a sandbox a tracee cannot follow the observer's links, so do not resolve them.
            is_observers = int(match[1]) == os.getpid() and not self._is_host
            return None if is_observers else self.follow_link(task, path)
        except (OSError, UnreadableArgumentError):
            return None


def _resolve_directly(path: bytes, name: bytes, follow: bool) -> ResolvedFile | None:
    """Fast path: resolve a path that has no symlinks without walking it. Return None for any other."""
    if _NEEDS_WALK.search(path) or not libc.has_no_symlinks(path[: path.rindex(b"/") + 1]):
        return None
    found = lstat(path)
    return None if follow and found and stat.S_ISLNK(found.st_mode) else ResolvedFile(path, found, path, name)


def _cache(cache: dict[bytes, T], key: bytes, value: T) -> None:
    if len(cache) >= _MAX_CACHED_PATHS:
        cache.clear()
    cache[key] = value


def _is_read_only(folder: str) -> bool:
    return os.path.isdir(folder) and bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def parts_of(name: bytes) -> list[bytes]:
    return [part for part in reversed(name.split(b"/")) if part]


def _link_text(task: Tracee, path: bytes) -> bytes | None:
    if path == b"/proc/self":
        return b"%d" % task.process.pid
    if path == b"/proc/thread-self":
        return b"%d/task/%d" % (task.process.pid, task.tid)
    if path.startswith(b"/proc/") and _MAGIC_LINK.match(path):
        return None
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG and len(path) >= os.pathconf("/", "PC_PATH_MAX"):
            raise
        return None


def as_proc_self(task: Tracee, path: bytes) -> bytes:
    """Rewrite the tracee's own /proc/PID as /proc/self, so that the path is the same in every run."""
    if path.startswith(b"/proc/"):
        number, slash, rest = path[len(b"/proc/") :].partition(b"/")
        if number == b"%d" % task.process.pid:
            return b"/proc/self" + slash + rest
    return path
