"""The log's processes and threads, with their fds, working directories and mappings."""

from dataclasses import dataclass, field

from tracewake.exchange._import.event_writer import EventProcess
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.records._format.events import LogPosition


@dataclass(slots=True, eq=False)
class OpenFile:
    """An open file description, which duplicates of an fd share."""

    name: NameNode | None = None
    label: bytes = b"anonymous"
    """The text that stands for a file with no path, such as `pipe:[12]`."""
    stream: int | None = None
    """0, 1 or 2 if this is a standard stream that the first process inherited."""
    unbound: bytes | None = None
    """For an IP socket with no address yet, the address that `listen` would give it."""


@dataclass(slots=True, eq=False)
class FdTable:
    files: dict[int, OpenFile | None]
    """The open file of each fd, or None if the log shows the fd being closed."""
    shared: bool = False
    """Whether several threads use this table. If so, their lines may not be in the order of their effects."""


@dataclass(slots=True, eq=False)
class WorkingDirectory:
    name: NameNode | None
    shared: bool = False


@dataclass(frozen=True, slots=True)
class FileMapping:
    """A mapping that a later mprotect could make readable or writable."""

    start: int
    end: int
    name: NameNode
    readable: bool
    could_write_through: bool


@dataclass(slots=True, eq=False)
class LoggedProcess(EventProcess):
    executable: NameNode | None = None
    mappings: list[FileMapping] = field(default_factory=list)
    last_mapped: NameNode | None = None
    """The system file mapped last. A loader maps a library in several segments, which give one event."""
    called_exit: bool = False
    exiting: bool = False
    """Whether the process has called exit_group, which ends all its threads."""
    ended: bool = False


@dataclass(slots=True, eq=False)
class LoggedTask:
    tid: int
    process: LoggedProcess
    descriptors: FdTable
    cwd: WorkingDirectory
    last_line: LogPosition
    """The task's latest line, or else the line that created the task."""
    parent: "LoggedTask | None" = None
    cost: int = 0
    followed: bool = False
    ended: bool = False
    reaped: bool = False
    """Whether the task's parent has waited for it."""


def standard_streams() -> FdTable:
    labels = (b"/dev/stdin", b"stream:[1]", b"stream:[2]")
    return FdTable({number: OpenFile(label=label, stream=number) for number, label in enumerate(labels)})
