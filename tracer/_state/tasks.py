"""The candidate's processes and threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from tracewake.tracer._kernel import libc, procfs, ptrace
from tracewake.tracer._state.files import FdReuseTracker, ResolvedFile

_PATH_MAX = 4096
_CAP_SYS_ADMIN = 21

ExitHandler = Callable[[int | None], object]
"""Takes a call's result, or minus its error number, or None if the task was killed first."""


class UnreadableArgumentError(Exception):
    """A call's arguments make no sense. The kernel should refuse it too; if not, that is a gap."""


class FilterStage(IntEnum):
    """How many of the table's calls stop a process. Each stage adds to the last, and children inherit it."""

    START = 0
    READING = 1
    """It has had a descriptor whose bytes are recorded."""
    WRITING = 2
    """It has had one of those open for writing."""
    EVERYTHING = 3
    """It has had threads, a mapping that mprotect could open up, or a filter of its own."""


@dataclass(slots=True, eq=False)
class TracedProcess:
    pid: int
    step: int
    program: bytes
    stage: FilterStage = FilterStage.START
    required_stage: FilterStage = FilterStage.START
    filters_itself: bool = False
    stepped: bool = False
    """It stops at every call, because it is owed a stage or filters itself."""
    is_first: bool = False
    """It began a step, and has not run a program yet."""
    other_threads: int = 0
    in_exec: int = 0
    """How many of its threads are in an exec, which would end the others."""
    open_in_doubt: bool = False
    """A thread ended in an open during an exec. If the exec succeeds, that open was never made."""
    fd_trackers: set[FdReuseTracker] = field(default_factory=set)
    """One for each open that is in progress, if it has threads."""
    recorded: dict[int, tuple[ResolvedFile, int]] = field(default_factory=dict)
    """Descriptors last seen to be worth recording, with the file and `Scene.changes` at that time."""
    last_mapped: bytes | None = None
    """The runtime file that it mapped last. A loader maps each library in several pieces."""
    latent_mappings: bool = False
    """It has mapped a file in a way that a later mprotect could make readable or writable."""

    def needs(self, stage: FilterStage) -> None:
        """It gets there before it makes any further call, and that includes one that it is entering."""
        if stage > self.stage:
            self.required_stage, self.stepped = max(stage, self.required_stage), True


@dataclass(slots=True, eq=False)
class Tracee:
    """One thread."""

    tid: int
    process: TracedProcess
    finish: ExitHandler | None = None
    """Set between the entry to a call and its exit."""
    may_go_early: bool = False
    """Set at a stop for a call, until the task is resumed. See `resume_at_entry` and `resume_at_exit`."""
    descriptors: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.renumber(self.tid)

    def renumber(self, tid: int) -> None:
        self.tid = tid
        self.descriptors = b"/proc/%d/fd/" % tid

    def resume_at_entry(self) -> None:
        """Resume it from an entry stop now, and decode the call while the kernel makes it.

        That is for a call that changes nothing that its decoder looks at. With no other thread, the task's
        memory and descriptors stay as they are until its exit stop, or the stop at its death, is dealt with.
        """
        if self.may_go_early and not self.process.other_threads:
            self.may_go_early = False
            ptrace.resume(ptrace.SYSCALL, self.tid, 0)

    def resume_at_exit(self) -> None:
        """Resume it from an exit stop now, so that the rest of the decoding costs it no time.

        It cannot get past its next stop before this one is dealt with, so no name can change meanwhile.
        """
        if self.may_go_early:
            self.may_go_early = False
            ptrace.resume(ptrace.SYSCALL if self.process.stepped else ptrace.CONT, self.tid, 0)

    def ids(self) -> tuple[list[int], list[int]]:
        """Of its process and of itself, in each PID namespace from the observer's down to its own."""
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
            piece, ended, _ = self._read_some(address + len(text), 256).partition(b"\0")
            text += piece
            if ended:
                return text
        raise UnreadableArgumentError("a name is too long")

    def _read_some(self, address: int, length: int) -> bytes:
        try:
            return libc.read_memory(self.tid, address, length)
        except OSError as error:
            raise UnreadableArgumentError(f"its memory cannot be read ({error.strerror})") from None
