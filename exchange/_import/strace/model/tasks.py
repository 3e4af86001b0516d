"""The log's processes and threads, and what they hold."""

from dataclasses import dataclass, field

from tracewake.exchange._import.event_writer import EventProcess
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.records._format.events import LogPosition


@dataclass(slots=True, eq=False)
class OpenFile:
    """What a descriptor stands for. Its duplicates share it."""

    name: NameNode | None = None
    label: bytes = b"anonymous"
    """For what has no name, as in `pipe:[12]`."""
    stream: int | None = None
    """Which of the caller's standard streams it is."""
    unbound: bytes | None = None
    """For an IP socket with no address yet, the address that `listen` would give it."""


@dataclass(slots=True, eq=False)
class FdTable:
    held: dict[int, OpenFile | None]
    """None for one that the log shows being closed."""
    shared: bool = False
    """Threads race, so the order of their lines is not quite the order of their effects."""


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
    """A loader maps each library in several pieces."""
    called_exit: bool = False
    exiting: bool = False
    """It called exit_group, which ends all its threads."""
    ended: bool = False


@dataclass(slots=True, eq=False)
class LoggedTask:
    tid: int
    process: LoggedProcess
    descriptors: FdTable
    folder: WorkingDirectory
    last_line: LogPosition
    """Its latest line, or else the one that started it."""
    parent: "LoggedTask | None" = None
    cost: int = 0
    followed: bool = False
    ended: bool = False
    reaped: bool = False
    """Its parent has waited for it."""


def standard_streams() -> FdTable:
    labels = (b"/dev/stdin", b"stream:[1]", b"stream:[2]")
    return FdTable({number: OpenFile(label=label, stream=number) for number, label in enumerate(labels)})
