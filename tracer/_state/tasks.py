"""The traced processes and threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from tracewake.tracer._kernel import libc, procfs, ptrace
from tracewake.tracer._state.files import FdReuseTracker, ResolvedFile

_PATH_MAX = 4096
_CAP_SYS_ADMIN = 21

ExitHandler = Callable[[int | None], object]
"""Called when a syscall ends, with its result, -errno, or None if the tracee was killed first."""


class UnreadableArgumentError(Exception):
    """A syscall's arguments are invalid. The kernel should fail the syscall too; if not, there is a gap."""


class UnreadableMemoryError(UnreadableArgumentError):
    """The observer cannot read an argument. The kernel may be able to, as from a write-only page."""

    def __init__(self, error: OSError, address: int) -> None:
        super().__init__(f"its memory cannot be read ({error.strerror})")
        self.errno = error.errno
        self.address = address


class FilterStage(IntEnum):
    """Which syscalls stop a process. Each stage adds a seccomp filter, and children inherit the stage."""

    START = 0
    READING = 1
    """Reads stop too: the process has had an fd whose reads and writes are recorded."""
    WRITING = 2
    """Writes stop too: the process has had such an fd open for writing."""
    EVERYTHING = 3
    """close, dup2 and mprotect stop too: it has had threads, a latent mapping or its own filter."""


class StopHandler(Protocol):
    def on_stop(self, status: int) -> None: ...

    def on_death(self) -> None: ...


@dataclass(slots=True, eq=False)
class TracedProcess:
    pid: int
    step: int
    program: bytes
    stage: FilterStage = FilterStage.START
    required_stage: FilterStage = FilterStage.START
    has_own_filter: bool = False
    stepped: bool = False
    """Resume with PTRACE_SYSCALL: a seccomp filter is still to be injected, or the tracee has its own."""
    is_first: bool = False
    """True for a step's first process, until its first exec."""
    other_threads: int = 0
    in_exec: int = 0
    """The number of threads that are in an exec, which kills the other threads if it succeeds."""
    open_unconfirmed: bool = False
    """A thread died in an open during another's exec. That is a gap unless the exec succeeds."""
    fd_trackers: set[FdReuseTracker] = field(default_factory=set)
    """One tracker for each open in progress, if the process has several threads."""
    recorded_fds: dict[int, tuple[ResolvedFile, int]] = field(default_factory=dict)
    """Cache of the fds whose I/O is recorded: the file, and `TraceContext.changes` when it was cached."""
    last_mapped: bytes | None = None
    """The runtime file mapped last. The loader maps a library several times, and one event is enough."""
    latent_mappings: bool = False
    """The process has a file mapping that a later mprotect could make readable or writable."""
    reads_affinity: bool = False
    """It has opened a /proc/PID/status, where it could see that it was pinned to the observer's CPU."""
    has_own_memory: bool = False
    """Since its exec, it has started no thread or child that could write to its memory."""
    hook: StopHandler | None = None
    """Set if the process is a coding agent's hook that the observer answers. It then gets all the stops."""

    def require_stage(self, stage: FilterStage) -> None:
        """Have the filters up to `stage` injected before any further syscall, even one being entered."""
        if stage > self.stage:
            self.required_stage, self.stepped = max(stage, self.required_stage), True


@dataclass(slots=True, eq=False)
class Tracee:
    """One traced thread."""

    tid: int
    process: TracedProcess
    finish: ExitHandler | None = None
    """The decoder's exit handler, between a syscall's entry and its exit."""
    may_resume_early: bool = False
    """True during a syscall stop if a decoder may call `resume_at_entry` or `resume_at_exit`."""
    fd_directory: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.renumber(self.tid)

    def renumber(self, tid: int) -> None:
        self.tid = tid
        self.fd_directory = b"/proc/%d/fd/" % tid

    def resume_at_entry(self) -> None:
        """Resume the tracee from an entry stop now, so that decoding overlaps with the syscall.

        Use only if the syscall changes nothing that its decoder reads. In a single-threaded process, memory
        and fds then stay the same until the observer has handled the next exit stop or the death.
        """
        if self.may_resume_early and not self.process.other_threads:
            self.may_resume_early = False
            ptrace.resume(ptrace.SYSCALL, self.tid, 0)

    def resume_at_exit(self) -> None:
        """Resume the tracee from an exit stop now, so that it need not wait for the rest of the decoding.

        No path can change meanwhile: a syscall that changes one stops, and waits for this decoder to end.
        """
        if self.may_resume_early:
            self.may_resume_early = False
            ptrace.resume(ptrace.SYSCALL if self.process.stepped else ptrace.CONT, self.tid, 0)

    def ids(self) -> tuple[list[int], list[int]]:
        """Return the thread's pids and tids: one of each per PID namespace, from the observer's inwards."""
        return procfs.ids(procfs.status(self.tid))

    def may_mount(self) -> bool:
        return bool(int(procfs.field(procfs.status(self.tid), b"CapEff"), 16) >> _CAP_SYS_ADMIN & 1)

    def read(self, address: int, length: int) -> bytes:
        data = b""
        while len(data) < length:
            data += self._read_some(address + len(data), length - len(data))
        return data

    def read_string(self, address: int) -> bytes:
        text = b""
        while len(text) < _PATH_MAX:
            chunk, ended, _ = self._read_some(address + len(text), 256).partition(b"\0")
            text += chunk
            if ended:
                return text
        raise UnreadableArgumentError("a name is too long")

    def _read_some(self, address: int, length: int) -> bytes:
        try:
            return libc.read_memory(self.tid, address, length)
        except OSError as error:
            raise UnreadableMemoryError(error, address) from None
