"""open, openat, openat2 and creat. The file is identified by the fd that the kernel returned."""

import errno
import os
import re
import stat
import struct
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tracewake.records import Event, Operation
from tracewake.records._format.model import DetailLevel, FileState
from tracewake.records._format.syscalls import FollowMode, PathArg
from tracewake.tracer._fs.originals import PathEffect
from tracewake.tracer._fs.resolver import DELETED, lstat
from tracewake.tracer._state.files import FdReuseTracker, FollowedLinks, ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, FilterStage, UnreadableArgumentError
from tracewake.tracer._syscalls.close import ACCESS_FLAGS, access_flags
from tracewake.tracer._syscalls.namespaces import expected_placeholder, is_building_sandbox, mark_placeholder
from tracewake.tracer._syscalls.syscall import AnchoredName, Syscall, expected_result

_RESOLVE_IN_ROOT = 0x10
_WRITES = os.O_ACCMODE | os.O_TRUNC
_CHANGES = _WRITES | os.O_CREAT
_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
_OTHERS_MEMORY = re.compile(rb"/proc/\d+(/task/\d+)?/mem\Z")
_READING, _WRITING = FilterStage.READING, FilterStage.WRITING
_OPEN_READ = Operation.OPEN_READ
_METADATA_ONLY = (Operation.METADATA,)
_ACCESS = {
    os.O_RDONLY: (Operation.OPEN_READ,),
    os.O_WRONLY: (Operation.OPEN_WRITE,),
    os.O_RDWR: (Operation.OPEN_READ, Operation.OPEN_WRITE),
    os.O_ACCMODE: (Operation.OPEN_READ, Operation.OPEN_WRITE),
}


class OpenFile(Struct, frozen=True):
    path_arg: PathArg
    flags: int | None = None
    """Position of the flags argument. openat2 has `how` instead, and creat has neither."""
    how: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler | None:
        assert self.path_arg.name is not None
        task, root = call.task, b""
        if self.flags is not None:
            flags = call.arguments[self.flags] & 0x7FFFFFFF
            if not (flags & _CHANGES or task.process.other_threads):
                return self._begin_reading(call, call.arguments[self.path_arg.name], flags)
        elif self.how is None:
            flags = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        else:
            flags, _, resolve = struct.unpack("3Q", call.memory(call.arguments[self.how], 24))
            if resolve & _RESOLVE_IN_ROOT:
                root = call.context.resolver.start_directory(call.task, call.integer(0)).rstrip(b"/")
        name = call.anchor(self.path_arg, call.string(self.path_arg.name))
        return _PendingOpen(call, name, root, flags, self.how is not None).finish

    def _begin_reading(self, call: Syscall, address: int, flags: int) -> ExitHandler | None:
        """Decode a read-only open in a single-threaded process, without a path walk if it can."""
        task, known, enforcer = call.task, call.context.known_results, call.enforcer
        if not (enforcer or known):
            task.resume_at_entry()
        text = task.read_string(address)
        seen, pending = known.earlier_open(text, flags) if known else None, None
        is_permitted = not enforcer or (seen and enforcer.rules.ruling(seen).permitted)
        if known and seen and is_permitted and known.will_repeat_open(task, address, text):
            call.context.event_buffer.repeat(task.process, call.name, seen)
            return None
        if enforcer and not is_permitted:
            is_free = flags & (os.O_PATH | os.O_DIRECTORY) and not enforcer.rules.restricts_metadata
            pending = (
                None if is_free else _PendingOpen(call, call.anchor(self.path_arg, text), b"", flags, False)
            )
        task.resume_at_entry()
        if pending and call.approvals:
            return pending.finish
        return PendingReadOnlyOpen(call, self.path_arg, text, flags, seen, pending)


class PendingReadOnlyOpen(Struct):
    """Fast path for a read-only open in a single-threaded process. Skips the path walk if it can.

    Creating it takes a readlink. Resume the tracee first if possible, so that the syscall runs meanwhile.
    """

    call: Syscall
    path_arg: PathArg
    text: bytes
    flags: int
    seen: Event | None
    """The event of an earlier open of the same system file."""
    checked: "_PendingOpen | None" = None
    """Under --enforce, the open as it was resolved and checked at the entry."""
    expected: bytes | None = None
    """The path that the new fd must have for the fast path: that of `seen`, or the path as it was spelt."""
    needs_tracee: bool = False
    """Even with the expected path, the tracee cannot be resumed from its exit stop at once."""
    is_as_expected: bool = False
    """Set by the C module if it has compared the paths, and has resumed the tracee."""

    def __post_init__(self) -> None:
        call, text, context = self.call, self.text, self.call.context
        if self.seen:
            self.expected = None if self.seen.errno else self.seen.path
        elif not context.resolver.is_nested:
            try:
                name = self.checked.name if self.checked else call.anchor(self.path_arg, text)
            except (UnreadableArgumentError, OSError):
                return  # The result will tell whether that matters.
            path = text if text.startswith(b"/") else b"/".join(name)
            if not (context.is_runtime(path) or path.endswith(DELETED)):
                self.expected = path
                lacks_filter = call.task.process.stage < _READING and not self.flags & os.O_DIRECTORY
                self.needs_tracee = lacks_filter or context.is_host

    def __call__(self, result: int | None) -> None:
        call, seen = self.call, self.seen
        handle, is_expected = b"", self.is_as_expected
        if self.expected and not is_expected and result is not None and result >= 0:
            handle, path = call.context.resolver.fd_link(call.task, result)
            is_expected = path == self.expected and not call.context.resolver.is_nested
        if seen and (result == -errno.ENOENT if seen.errno else is_expected):
            call.task.resume_at_exit()
            call.context.event_buffer.repeat(call.task.process, call.name, seen)
        elif is_expected and result is not None:
            self._report_direct(result, handle)
        elif self.checked:
            self.checked.finish(result)
        else:
            self._resolve_and_finish(result)

    def _report_direct(self, fd: int, handle: bytes) -> None:
        call, path, found = self.call, self.expected, None
        task, context = call.task, call.context
        assert path is not None
        if self.needs_tracee:
            if not self.flags & os.O_DIRECTORY:
                task.process.require_stage(_READING)
            if context.is_host:  # An untraced program could replace the path.
                found = os.stat(handle)
        task.resume_at_exit()
        file = ResolvedFile(path, found or lstat(path), path, self.text)
        (operation,) = _operations(file, self.flags)
        call.report(operation, file, fd)
        if operation is _OPEN_READ:
            task.process.recorded_fds[fd] = file, context.changes
            context.snapshotter.opened(file)

    def _resolve_and_finish(self, result: int | None) -> None:
        call = self.call
        try:
            name = call.anchor(self.path_arg, self.text)
        except (UnreadableArgumentError, OSError) as error:
            # No file was reached: the path is empty, the dirfd is invalid, or the tracee died first.
            if result is None or (result < 0 and isinstance(error, UnreadableArgumentError)):
                return
            raise
        call.enforcer = None  # The syscall has been made, so it is too late for a check.
        _PendingOpen(call, name, b"", self.flags, False).finish(result)


class _PendingOpen:
    """An open between its entry and its exit: the general case, where `PendingReadOnlyOpen` is not enough."""

    def __init__(
        self, call: Syscall, name: AnchoredName, root: bytes, flags: int, flags_in_memory: bool
    ) -> None:
        if flags & os.O_PATH:
            flags &= os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY
        self.call = call
        self.name = name
        self.root = root
        self.flags = flags
        self.flags_in_memory = flags_in_memory
        self.before: ResolvedFile | None = None
        self.version: FileState | None = None
        self.fd_tracker: FdReuseTracker | None = None
        changes, threaded = flags & _CHANGES, call.task.process.other_threads
        self.is_cacheable = not (changes or threaded or root or flags_in_memory)
        # Resolve at entry if the open may change the file, or another thread could redirect the path.
        self.expected = self._resolve() if changes or threaded or call.enforcer else None
        if call.enforcer and self.expected:
            call.enforcer.check(call, self._expected_events(self.expected))
        if changes and (before := self.expected):
            self.before = before
            call.context.system.note(before)
            # Opening a FIFO or a device can block until another tracee acts, so it must not be exclusive.
            call.exclusive = before.stat is None or before.is_file
            snapshotter = call.context.snapshotter
            self.version = (
                snapshotter.before_loss(before) if flags & os.O_TRUNC else snapshotter.before_writing(before)
            )
            if call.context.originals:
                self._save_original(before)
        if threaded:
            self.fd_tracker = FdReuseTracker()
            call.task.process.fd_trackers.add(self.fd_tracker)

    def _expected_events(self, file: ResolvedFile) -> list[Event]:
        call, flags, result = self.call, self.flags, 0
        if file.is_file and not flags & (_CHANGES | os.O_PATH | os.O_DIRECTORY):  # Fast path for most opens.
            return [call.report(_OPEN_READ, file, 0, is_draft=True)]
        facts: dict[str, Any] = {}
        if file.stat is None and flags & os.O_CREAT:
            facts["placeholder"] = expected_placeholder(call)
        elif file.stat is None:
            result = expected_result(file)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            result = -errno.EEXIST
        elif stat.S_ISLNK(file.stat.st_mode) and flags & os.O_NOFOLLOW and not flags & os.O_PATH:
            result = -errno.ELOOP
        file, operations = self._attempted(file, result)
        events = [
            call.expect(it, file, result, creating=bool(flags & os.O_CREAT), **facts) for it in operations
        ]
        if (
            facts
            and operations[0] is _OPEN_READ
            and call.context.snapshotter.content_filter.is_credential(file.path)
        ):
            # The run is about to create this credential, so reading it will count as reading its own file.
            events[0] = call.expect(_OPEN_READ, file, within_run=True, **facts)
        return events

    def _save_original(self, file: ResolvedFile) -> None:
        flags, context = self.flags, self.call.context
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        if self._would_change(file) if file.stat is None else flags & _WRITES and not is_exclusive:
            # A file that is open for reading too can be mapped, and then written without a syscall.
            is_traced = context.detail.includes(DetailLevel.IO) and not context.is_runtime(file.path)
            is_seen = is_traced and not flags & os.O_RDWR
            self.call.save_original(PathEffect.WRITE if is_seen else PathEffect.WRITE_UNSEEN, file)

    def _resolve(self) -> ResolvedFile:
        exclusive = self.flags & os.O_CREAT and self.flags & os.O_EXCL
        last = FollowMode.KEEP if self.flags & os.O_NOFOLLOW or exclusive else FollowMode.FOLLOW
        return self.call.context.resolver.resolve(self.call.task, *self.name, last, self.root)

    def finish(self, result: int | None) -> None:
        call, text = self.call, self.name[1]
        task, resolver = call.task, call.context.resolver
        if self.fd_tracker:
            task.process.fd_trackers.discard(self.fd_tracker)
        if result is None or result < 0:
            if not self.flags & os.O_NOFOLLOW and resolver.is_cached(text):
                task.resume_at_exit()
            event = self._report_attempt(self.expected or self._resolve(), result)
            if result == -errno.ENOENT:
                self._cache_event(event)
            return
        if self.fd_tracker:
            self._check_fd_reuse(self.fd_tracker, result)
        handle, path = resolver.fd_link(task, result)
        file = resolver.follow_link(task, handle, path)
        is_runtime, operations = call.context.is_runtime(file.path), _operations(file, self.flags)
        if is_runtime:
            task.process.recorded_fds.pop(result, None)
            if file.path.startswith(b"/proc/"):
                _note_proc_file(call, file.path)
        elif operations is not _METADATA_ONLY:
            task.process.recorded_fds[result] = file, call.context.changes
            may_write = self.flags & os.O_ACCMODE or self.flags_in_memory
            task.process.require_stage(_WRITING if may_write else _READING)
        elif not file.is_directory:
            task.process.require_stage(_READING)  # Mapping an O_PATH fd fails, but is an attempt.
        if self.flags_in_memory:
            call.confirm(access_flags(call, result) == self.flags & ACCESS_FLAGS)
        file = ResolvedFile(file.path, file.stat, handle, text, self._followed_links(file, is_runtime))
        extra = self._report_change(file, result) if self.before or self.flags & _TMPFILE else {}
        for operation in operations:
            event = call.report(operation, file, result, **extra)
        if Operation.OPEN_READ in operations:
            call.context.snapshotter.opened(file)
        if not is_runtime:
            return
        if _OTHERS_MEMORY.match(file.path):
            call.gap("opened the memory of another process")
        else:
            self._cache_event(event)

    def _cache_event(self, event: Event) -> None:
        call = self.call
        if self.is_cacheable and not call.approvals and (known := call.context.known_results):
            known.remember_open(call.task, self.name[1], self.flags, event)

    def _followed_links(self, file: ResolvedFile, is_runtime: bool) -> FollowedLinks:
        """Return the symlinks that the open followed, and resume the tracee, which is not needed after."""
        call, (start, text) = self.call, self.name
        spelt = text if text.startswith(b"/") else start + b"/" + text
        # A pipe or a memfd has no path, so only the /proc link that led to it shows whose it is.
        is_system_file = is_runtime and file.path.startswith(b"/") and not call.context.system.paths
        if (
            spelt == file.path
            or (is_system_file and call.context.is_runtime(spelt) and not call.task.process.other_threads)
            or spelt.replace(b"/./", b"/") == file.path
            or self.flags & _TMPFILE
        ):
            call.task.resume_at_exit()
            return ()
        named = self.expected or self._resolve()
        call.task.resume_at_exit()
        if named.path != file.path and not named.is_same(file.stat):
            # Another thread changed the path, a symlink or the fd. Either file may have been opened.
            self._report_attempt(named, None)
        return named.links

    def _report_attempt(self, file: ResolvedFile, result: int | None) -> Event:
        file, operations = self._attempted(file, result)
        creating = bool(self.flags & os.O_CREAT)
        if result is None and creating and file.stat is None:
            self.call.report(Operation.CREATE, file, None, creating=True)
        for operation in operations:
            event = self.call.report(operation, file, result, creating=creating)
        return event

    def _attempted(
        self, file: ResolvedFile, result: int | None
    ) -> tuple[ResolvedFile, tuple[Operation, ...]]:
        """Return the file and the operations of an open that has given no fd."""
        if self.flags & _TMPFILE:
            file = replace(file, path=file.path.rstrip(b"/") + b"/#", stat=None)
        if result == -errno.EEXIST and is_building_sandbox(self.call):
            # A nested sandbox is checking that a mount point exists. O_EXCL cannot change an existing file.
            return file, _METADATA_ONLY
        operations = _operations(file, self.flags)
        if self.flags & (os.O_CREAT | os.O_TRUNC) and Operation.OPEN_WRITE not in operations:
            operations = (*operations, Operation.OPEN_WRITE) if self._would_change(file) else operations
        return file, operations

    def _would_change(self, file: ResolvedFile) -> bool:
        return bool(self.flags & (os.O_CREAT if file.stat is None else os.O_TRUNC))

    def _report_change(self, file: ResolvedFile, result: int) -> dict[str, Any]:
        """Report that the file was created or truncated. Return extra fields for the open's events."""
        call, before, inodes = self.call, self.before, self.call.context.inodes
        assert file.stat is not None
        if self.flags & _TMPFILE:
            inodes.made(file.stat)
        elif before and before.stat is None and before.path == file.path:
            inodes.made(file.stat)
            placeholder = mark_placeholder(call, file.stat)
            call.report(Operation.CREATE, file, result, placeholder=placeholder)
            return {"placeholder": placeholder}
        elif before and file.is_file:
            history = inodes.of(file)
            # On overlayfs, opening a file to write it can give it a new inode.
            is_same = before.is_same(file.stat) or (inodes.copies_up and before.path == file.path)
            history.written = True
            call.context.snapshotter.record(self.version if is_same else None)
            if self.flags & os.O_TRUNC:
                history.emptied = True
                call.report(Operation.TRUNCATE, file, result)
        return {}

    def _check_fd_reuse(self, fd_tracker: FdReuseTracker, fd: int) -> None:
        """Report each file that had this fd number during the open, since it may be the one opened."""
        if any(fd in numbers for numbers in fd_tracker.unseen):
            self.call.gap("closed a descriptor in one thread while another thread was opening it")
        for (_, flags), file in fd_tracker.displaced.get(fd, {}).items():
            if (flags == self.flags & ACCESS_FLAGS or self.flags_in_memory) and file.path.startswith(b"/"):
                for operation in _operations(file, flags):
                    self.call.report(operation, file, None)


def _note_proc_file(call: Syscall, path: bytes) -> None:
    """Turn off the fast paths that a process could notice or mislead through this file."""
    if path.endswith(b"/status"):
        call.task.process.reads_affinity = True
        call.context.cpu_sharing.unpin()
    elif path.endswith(b"/mem") and (known := call.context.known_results):
        known.stop_knowing_opens()  # Any process that inherits the fd can change a name in this one's memory.


def _operations(file: ResolvedFile, flags: int) -> tuple[Operation, ...]:
    is_metadata_only = flags & (os.O_PATH | os.O_DIRECTORY) or file.is_directory
    if is_metadata_only and not flags & os.O_ACCMODE:
        return _METADATA_ONLY
    return _ACCESS[flags & os.O_ACCMODE]
