"""`Syscall`, through which a decoder reads a stopped syscall's arguments and reports events."""

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from tracewake.records import Event, Operation
from tracewake.records._format.events import NO_EXTRA, SCRATCH, Extra
from tracewake.records._format.linux_requests import O_EMPTYPATH
from tracewake.records._format.model import DetailLevel
from tracewake.records._format.syscalls import FollowMode, PathArg, apply_name_history
from tracewake.records._support.text import decode
from tracewake.tracer._fs.inodes import InodeTracker
from tracewake.tracer._fs.membership import RunMembership
from tracewake.tracer._fs.originals import AfterSyscall, OriginalsKeeper, PathEffect
from tracewake.tracer._fs.resolver import PathResolver, lstat
from tracewake.tracer._fs.snapshots import Snapshotter
from tracewake.tracer._fs.system_changes import SystemChanges
from tracewake.tracer._kernel.libc import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW
from tracewake.tracer._state.cpu_sharing import CpuSharing
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.fast_paths import NO_FAST_PATHS, FastPath
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, TracedProcess, Tracee, UnreadableArgumentError

if TYPE_CHECKING:
    from tracewake.tracer._syscalls.enforcer import Approvals, Enforcer
    from tracewake.tracer._syscalls.known_results import KnownResults
    from tracewake.tracer._syscalls.socket_watcher import SocketWatcher

INTERRUPTED = frozenset({-errno.EINTR, *range(-516, -511)})
"""EINTR, and the kernel's internal ERESTART codes, which a tracer sees for an interrupted syscall."""
_MISSING = (-errno.ENOENT, -errno.ENOTDIR)
_CONTENT_READS = frozenset({Operation.OPEN_READ, Operation.READ, Operation.MAP_READ})


class ExecListener(Protocol):
    """What the recording of a coding agent's tool calls needs to do at the end of an exec."""

    def is_hook(self, task: Tracee, program: ResolvedFile, argv: Sequence[bytes]) -> bool: ...

    def take_over_hook(self, task: Tracee, program: ResolvedFile, argv: Sequence[bytes]) -> bool: ...

    def call_id_of(self, task: Tracee) -> str | None: ...


@dataclass(slots=True)
class TraceContext:
    """The state that all the decoders of one run share."""

    resolver: PathResolver
    inodes: InodeTracker
    snapshotter: Snapshotter
    event_buffer: EventBuffer
    runtime_prefixes: tuple[bytes, ...]
    own_prefixes: tuple[bytes, ...]
    """The workspace and /dev/shm, which are not runtime directories even if they lie inside one."""
    detail: DetailLevel = DetailLevel.IO
    is_host: bool = False
    """Host mode: the observer has only the caller's permissions, and untraced programs change files too."""
    adds_filters: bool = True
    """False if the first seccomp filter has the stops of every stage."""
    service_port: int | None = None
    changes: int = 0
    """Counts the exclusive syscalls, which may change what a path refers to. Invalidates cached fds."""
    service_clients: dict[int, TracedProcess] = field(default_factory=dict)
    """The process behind each connection to the fake service, by client port."""
    system: SystemChanges = field(default_factory=SystemChanges)
    membership: RunMembership = field(default_factory=RunMembership)
    agents: ExecListener | None = None
    originals: OriginalsKeeper | None = None
    sockets: "SocketWatcher | None" = None
    """Set if the run has a network, and its detail level includes I/O."""
    tasks: dict[int, Tracee] = field(default_factory=dict)
    """Every living tracee, by tid."""
    enforcer: "Enforcer | None" = None
    fast_paths: FastPath = NO_FAST_PATHS
    cpu_sharing: CpuSharing = field(default_factory=CpuSharing)
    known_results: "KnownResults | None" = None

    def gap(self, task: Tracee, what: str, syscall: str = "") -> None:
        """Record a gap. `what` continues a sentence that starts with the program's name."""
        self.event_buffer.gap(f"{decode(task.process.program)} {what}", task.process, syscall)

    def is_runtime(self, path: bytes) -> bool:
        """Whether this is a system file, a toolchain's or a pipe, whose reads and writes are not recorded."""
        if path.startswith(self.runtime_prefixes):
            return not (path.startswith(self.own_prefixes) or path in self.system.paths)
        return not path.startswith(b"/")

    def has_changed_system(self) -> bool:
        changed = (path for path in self.system.paths if not path.startswith(self.own_prefixes))
        return any(path.startswith(self.runtime_prefixes) for path in changed)


AnchoredName = tuple[bytes, bytes]
"""The directory that a path argument starts from, and the argument as the program gave it."""


def error_name(result: int) -> str:
    return "EINTR" if result in INTERRUPTED else errno.errorcode.get(-result, f"E{-result}")


def _probe_error(operation: Operation, file: ResolvedFile, creating: bool) -> int | None:
    """Return the error that an unfinished syscall would have got, if it could only have been a probe."""
    if operation is Operation.MKDIR:
        return -errno.EEXIST if file.stat else None
    return None if file.stat or creating or not file.path.startswith(b"/") else -errno.ENOENT


def expected_result(file: ResolvedFile) -> int:
    """Return -ENOENT if a syscall that needs this file is sure to miss it, and otherwise 0 for success."""
    if file.stat is None and file.path.startswith((b"/", SCRATCH)):
        try:
            os.lstat(file.handle)
        except (FileNotFoundError, NotADirectoryError):
            return -errno.ENOENT
        except OSError:
            pass  # In a user namespace of its own, the tracee can enter directories that the observer cannot.
    return 0


class Syscall(Struct, eq=False):
    context: TraceContext
    task: Tracee
    name: str
    arguments: tuple[int, ...]
    enforcer: "Enforcer | None" = None
    """If set, the decoder must give it the syscall's `expect`ed events before doing anything else."""
    approvals: "Approvals | None" = None
    """The forbidden accesses that a person has allowed this syscall to make."""
    exclusive: bool = False
    """A decoder sets this to hold every other tracee at its next stop until this syscall returns."""
    after_change: AfterSyscall | None = None
    """Tells the store of originals the result, before the decoder's own handler gets it."""
    _seen: tuple[tuple[int, bytes], ...] = ()

    @property
    def position(self) -> tuple[int, int]:
        """The number of the next event, and the process. They tie a saved original to its event."""
        return self.context.event_buffer.next_seq, self.task.process.pid

    def save_original(self, effect: PathEffect, file: ResolvedFile) -> None:
        """In host mode, save for `tracewake undo` what this syscall is about to change."""
        if originals := self.context.originals:
            self.after_change = originals.before_change(*self.position, effect, file)

    def follow_write(self, file: ResolvedFile) -> None:
        if originals := self.context.originals:
            self.after_change = originals.before_write(self.task.tid, self.task.process.pid, file)

    def integer(self, position: int) -> int:
        """Return an `int` argument. Like the kernel, ignore the upper half of the register."""
        value = self.arguments[position] & 0xFFFFFFFF
        return value - 0x100000000 if value & 0x80000000 else value

    def string(self, position: int) -> bytes:
        address = self.arguments[position]
        text = self.task.read_string(address)
        self._seen += ((address, text + b"\0"),)
        return text

    def memory(self, address: int, length: int) -> bytes:
        data = self.task.read(address, length)
        self._seen += ((address, data),)
        return data

    def locate(self, path_arg: PathArg) -> ResolvedFile:
        """Resolve a path or fd argument to the file that it refers to now."""
        flags = 0 if path_arg.flags is None else self.integer(path_arg.flags)
        optional = path_arg.name is None or path_arg.name_is_optional or flags & AT_EMPTY_PATH
        text = b""
        if path_arg.name is not None and (self.arguments[path_arg.name] or not optional):
            text = self.string(path_arg.name)
        if optional and not text:
            return self.context.resolver.resolve_fd(self.task, self._directory(path_arg))
        last = FollowMode.FOLLOW if flags & AT_SYMLINK_FOLLOW else path_arg.last
        if flags & AT_SYMLINK_NOFOLLOW:
            last = FollowMode.KEEP
        return self.context.resolver.resolve(self.task, *self.anchor(path_arg, text), last)

    def resolve(self, name: bytes, last: FollowMode = FollowMode.FOLLOW) -> ResolvedFile:
        """Resolve a path from the tracee's working directory."""
        resolver = self.context.resolver
        return resolver.resolve(self.task, resolver.start_directory(self.task, AT_FDCWD), name, last)

    def anchor(self, path_arg: PathArg, text: bytes) -> AnchoredName:
        if not text:
            if not self._has_empty_path_flag():
                raise UnreadableArgumentError("a name is empty", errno.ENOENT)
            # The trailing slash makes the resolver follow the fd's link even with O_NOFOLLOW.
            directory = self._directory(path_arg)
            return b"/", b"/proc/thread-self/" + (b"cwd/" if directory == AT_FDCWD else b"fd/%d/" % directory)
        if text.startswith(b"/"):
            return b"/", text
        return self.context.resolver.start_directory(self.task, self._directory(path_arg)), text

    def _has_empty_path_flag(self) -> bool:
        """Whether this is an openat with O_EMPTYPATH, for which an empty path reopens the dirfd's file."""
        if self.name == "openat2":
            return bool(int.from_bytes(self.memory(self.arguments[2], 8), "little") & O_EMPTYPATH)
        return self.name == "openat" and bool(self.arguments[2] & O_EMPTYPATH)

    def _directory(self, path_arg: PathArg) -> int:
        if path_arg.name is None and path_arg.directory is not None and self.integer(path_arg.directory) < 0:
            raise UnreadableArgumentError("a descriptor is negative")
        return AT_FDCWD if path_arg.directory is None else self.integer(path_arg.directory)

    def expect(
        self,
        operation: Operation,
        file: ResolvedFile,
        result: int = 0,
        target: bytes | None = None,
        **facts: Any,
    ) -> Event:
        """At the entry, return the event that `report` would add if the syscall had this result."""
        return self.report(operation, file, result, target, is_draft=True, **facts)

    def enforce(self, operation: Operation, file: ResolvedFile, result: int = 0, **facts: Any) -> None:
        """Raise ForbiddenCallError if the policy is enforced, and forbids the syscall's only event."""
        if self.enforcer:
            event = self.expect(operation, file, result, **facts)
            self.enforcer.check(self, [event], by_descriptor=file.named is None and file.stat is not None)

    def report(
        self,
        operation: Operation,
        file: ResolvedFile,
        result: int | None,
        target: bytes | None = None,
        count: int | None = None,
        *,
        is_draft: bool = False,
        by_name: bool = False,
        creating: bool = False,
        **extra: Any,
    ) -> Event:
        """Add an event about a file. `by_name` means only its directory entry, so hard links are ignored."""
        context, path = self.context, file.path
        if not by_name and file.stat and (history := context.inodes.named(file)):
            # Fast path: skip the call for a file that has only ever had this name.
            if history.linked or history.moved or not (history.made or history.origins == (path,)):
                path, facts = apply_name_history(history, path, operation)
                extra |= facts
            # Reading an empty placeholder gives no event, so it must not be blocked either.
            is_read = operation is Operation.OPEN_READ or (is_draft and operation is Operation.READ)
            if history.placeholder and is_read and not file.stat.st_size:
                extra["placeholder"] = history.placeholder
            if (
                history.made
                and operation in _CONTENT_READS
                and context.snapshotter.content_filter.is_credential(path)
            ):
                extra["within_run"] = True
        if file.links:
            extra["links"] = file.links
            if context.system.paths and any(link in context.system.paths for link, _ in file.links):
                extra["relinked"] = True
            if not path.startswith(b"/") and (link := context.membership.outside_link(self.task, file)):
                extra["origins"] = (link,)
        if path.startswith(b"/proc/"):
            extra |= context.membership.proc_facts(self.task, operation, file)
            if extra.get("discarded") and succeeded(result) and context.has_changed_system():
                del extra["discarded"]  # The run may have replaced ps, or one of its libraries.
        if result is None:
            extra["unconfirmed"] = True
            result = _probe_error(operation, file, creating)
        elif result in _MISSING and (creating or file.stat is not None):
            extra["no_probe"] = True
        elif result in _MISSING and path.startswith(SCRATCH) and lstat(path.removeprefix(SCRATCH)):
            extra["no_probe"] = extra["masked"] = True
        named = file.named or file.path
        add: Callable[..., Event] = context.event_buffer.draft if is_draft else context.event_buffer.event
        if self.approvals and self.enforcer and not is_draft:
            add = partial(self.enforcer.add_approved, self)
        return add(
            self.task.process,
            self.name,
            operation,
            path,
            None if result is None or result >= 0 else error_name(result),
            None if named == path else named,
            target,
            count,
            Extra(**extra) if extra else NO_EXTRA,
        )

    def gap(self, what: str) -> None:
        self.context.gap(self.task, what, self.name)

    def confirm(self, effect_is_there: bool = True) -> None:
        """Record a gap if the effect is missing, or another thread rewrote an argument after it was read."""
        if not effect_is_there:
            self.gap(f"called {self.name}, and its effect could not be confirmed where its arguments pointed")
        elif not self._is_unchanged():
            self.gap(f"changed the arguments of {self.name} while the call was in progress")

    def resume_at_exit(self) -> None:
        """Resume the tracee early, if its arguments are unchanged and so `confirm` need not read them."""
        if self._is_unchanged():
            self._seen = ()
            self.task.resume_at_exit()

    def _is_unchanged(self) -> bool:
        try:
            for address, data in self._seen:
                if self.task.read(address, len(data)) != data:
                    return False
        except UnreadableArgumentError:
            pass
        return True


SyscallDecoder = Callable[[Syscall], ExitHandler | None]


def succeeded(result: int | None) -> bool:
    """Whether a syscall succeeded. No address that mmap returns is negative on these architectures."""
    return result is not None and result >= 0
