"""Resolves paths once a tracee has its own mounts or root directory, as under bubblewrap.

A path is walked one fd at a time from the tracee's root, and the file is reported by the observer's path for
it. A file on a tmpfs that the tracee mounted has no such path, and is reported as `tmpfs:PATH`.
"""

import os
import re
import stat
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from tracewake.records._format.events import OWN_ROOT
from tracewake.records._format.syscalls import FollowMode
from tracewake.tracer._fs.mountinfo import MountTranslator, root_of
from tracewake.tracer._fs.resolver import MAX_SYMLINKS, PathResolver, as_proc_self, lstat, parts_of
from tracewake.tracer._kernel import libc, procfs
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import Tracee

_PROCESS_DIRECTORY = re.compile(rb"/proc/(self|\d+)(/|\Z)")


class NestedPathResolver(PathResolver):
    is_nested = True

    def __init__(self, plain: PathResolver) -> None:
        super().__init__(plain._standard_input, plain._is_host, plain._own_dirs)
        self.mounts = MountTranslator(self._own_dirs)
        self._plain = plain
        self._immutable = ()  # A mount can now cover any directory, so cache no more paths.
        # `plain` still opens fds, and only this resolver is told when to close them.
        self.temporary_fds, self.fd_directories = plain.temporary_fds, plain.fd_directories
        self._stat_cache = plain._stat_cache

    def read_link(self, task: Tracee, handle: bytes) -> bytes:
        text = os.readlink(handle)
        return text if self.is_standard_input(handle) else self.mounts.translate(task, handle, text)

    def start_directory(self, task: Tracee, directory: int) -> bytes:
        if directory == libc.AT_FDCWD:
            return b"/proc/%d/cwd" % task.tid
        self._plain.start_directory(task, directory)  # Raises if the fd has no path, like a pipe.
        return self._plain.fd_link(task, directory)[0]

    def resolve(
        self, task: Tracee, start: bytes, name: bytes, last: FollowMode, root: bytes = b""
    ) -> ResolvedFile:
        with ExitStack() as opened:
            found = _PathWalk(self, task, opened, root or b"/proc/%d/root" % task.tid).walk(start, name, last)
        if name.startswith(b"/") and self._plain.resolve(task, b"/", name, last).path != found.path:
            # The tracee's mounts redirected the path. Report that as a symlink that was followed.
            return replace(found, links=((OWN_ROOT + name, found.path), *found.links))
        return found

    def resolve_listed(self, task: Tracee, path: bytes) -> ResolvedFile:
        found = self.resolve(task, b"/", path.removeprefix(root_of(task)), FollowMode.KEEP)
        return ResolvedFile(found.path, found.stat, found.handle)


class _PathWalk:
    def __init__(self, resolver: NestedPathResolver, task: Tracee, opened: ExitStack, root: bytes) -> None:
        self._resolver = resolver
        self._task = task
        self._opened = opened
        self._root = self._open(root)
        self._links: list[tuple[bytes, bytes]] = []

    def walk(self, start: bytes, name: bytes, last: FollowMode) -> ResolvedFile:
        follow = last is FollowMode.FOLLOW or (last is FollowMode.KEEP and name.endswith(b"/"))
        here = self._root if name.startswith(b"/") else self._open(start)
        pending = parts_of(name)
        while pending:
            part = pending.pop()
            if part == b"." or (part == b".." and _mount_and_inode(here) == _mount_and_inode(self._root)):
                continue
            if last is FollowMode.NAME and not pending and part != b"..":
                break
            try:
                step = self._step(here, part)
                if not stat.S_ISLNK(os.fstat(step).st_mode):
                    here = step
                elif not (pending or follow) or len(self._links) > MAX_SYMLINKS:
                    break
                else:
                    here, text = self._follow(here, part)
                    pending += parts_of(text)
            except OSError:
                break
        else:
            return self._result(here, name, [])
        return self._result(here, name, [part, *reversed(pending)])

    def _step(self, dir_fd: int, part: bytes, flags: int = os.O_NOFOLLOW) -> int:
        try:
            return self._open(part, dir_fd, flags)
        except PermissionError:
            if not part.isdigit() or self._path(dir_fd) != b"/proc/self/fd":
                raise
        # Only root can search /proc/PID/fd of a process that has made itself non-dumpable.
        return self._open(_handle(self._resolver.copy_fd(self._task, int(part))), None, flags)

    def _follow(self, dir_fd: int, part: bytes) -> tuple[int, bytes]:
        """Follow a symlink. Return the fd from which the walk continues, and the path still to walk."""
        path = self._path(dir_fd)
        if path == b"/proc" and part in (b"self", b"thread-self"):
            pid, tid = self._ids_in(dir_fd)
            return dir_fd, pid if part == b"self" else b"%s/task/%s" % (pid, tid)
        link = path.rstrip(b"/") + b"/" + part
        if _PROCESS_DIRECTORY.match(path):
            # A magic link in /proc/PID leads straight to its file, whatever readlink returns.
            target = self._step(dir_fd, part, 0)
            self._links.append((link, self._path(target)))
            return target, b""
        text = os.readlink(part, dir_fd=dir_fd)
        if path != b"/proc":
            self._links.append((link, text))
        return self._root if text.startswith(b"/") else dir_fd, text

    def _ids_in(self, proc: int) -> tuple[bytes, bytes]:
        """Return the tracee's pid and tid in the PID namespace that this /proc mount belongs to."""
        own = b"/proc/%d" % self._task.tid
        pids, tids = self._task.ids()
        for level, (pid, tid) in enumerate(zip(pids, tids, strict=True)):
            there = b"%s/%d" % (_handle(proc), tid)
            with suppress(OSError):
                is_same = procfs.ids(procfs.read(there + b"/status"))[1] == tids[level:]
                if is_same and os.path.samefile(there + b"/ns/pid", own + b"/ns/pid"):
                    return b"%d" % pid, b"%d" % tid
        raise FileNotFoundError

    def _result(self, dir_fd: int, name: bytes, rest: list[bytes]) -> ResolvedFile:
        """Build the walk's result from the last fd reached and the components that were not resolved."""
        top = self._resolver.follow_link(self._task, _handle(dir_fd))
        tail = b"".join(b"/" + part for part in rest)
        base, found = top.path, lstat(top.handle + tail) if rest else top.stat
        path = handle = os.path.normpath(base.rstrip(b"/") + tail or b"/")
        if not base.startswith(b"/") or base.startswith((b"/proc/", b"/dev/pts")) or not lstat(base):
            inside = os.readlink(_handle(dir_fd)).removeprefix(root_of(self._task))
            handle = b"/proc/%d/root" % self._task.tid + inside + tail
        if not rest and not ResolvedFile(path, found, handle).is_same(lstat(handle)):
            handle = _handle(self._resolver.close_later(os.dup(dir_fd)))
        return ResolvedFile(as_proc_self(self._task, path), found, handle, name, tuple(self._links))

    def _path(self, fd: int) -> bytes:
        return self._resolver.follow_link(self._task, _handle(fd)).path

    def _open(self, name: bytes, dir_fd: int | None = None, flags: int = 0) -> int:
        fd = os.open(name, os.O_PATH | flags, dir_fd=dir_fd)
        self._opened.callback(os.close, fd)
        return fd


def _handle(fd: int) -> bytes:
    return b"/proc/self/fd/%d" % fd


def _mount_and_inode(fd: int) -> tuple[int, int]:
    return libc.mount_id(_handle(fd)), os.fstat(fd).st_ino
