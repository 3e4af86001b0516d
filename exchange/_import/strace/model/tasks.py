"""The log's processes and threads, and what they hold."""

from dataclasses import dataclass, field

from tracewake.exchange._import.event_writer import Actor
from tracewake.exchange._import.strace.model.fs_model import Name
from tracewake.records._format.events import Source


@dataclass(slots=True, eq=False)
class Held:
    """What a descriptor stands for. Its duplicates share it."""

    name: Name | None = None
    label: bytes = b"anonymous"
    """For what has no name, as in `pipe:[12]`."""
    stream: int | None = None
    """Which of the caller's standard streams it is."""
    unbound: bytes | None = None
    """For an IP socket with no address yet, the address that `listen` would give it."""


@dataclass(slots=True, eq=False)
class Descriptors:
    held: dict[int, Held | None]
    """None for one that the log shows being closed."""
    shared: bool = False
    """Threads race, so the order of their lines is not quite the order of their effects."""


@dataclass(slots=True, eq=False)
class Folder:
    name: Name | None
    shared: bool = False


@dataclass(frozen=True, slots=True)
class Mapping:
    """A mapping that a later mprotect could make readable or writable."""

    start: int
    end: int
    name: Name
    readable: bool
    could_write_through: bool


@dataclass(slots=True, eq=False)
class Process(Actor):
    executable: Name | None = None
    mappings: list[Mapping] = field(default_factory=list)
    last_mapped: Name | None = None
    """A loader maps each library in several pieces."""
    called_exit: bool = False
    exiting: bool = False
    """It called exit_group, which ends all its threads."""
    ended: bool = False


@dataclass(slots=True, eq=False)
class Task:
    tid: int
    process: Process
    descriptors: Descriptors
    folder: Folder
    last_line: Source
    """Its latest line, or else the one that started it."""
    parent: "Task | None" = None
    cost: int = 0
    followed: bool = False
    ended: bool = False
    reaped: bool = False
    """Its parent has waited for it."""


def standard_streams() -> Descriptors:
    labels = (b"/dev/stdin", b"stream:[1]", b"stream:[2]")
    return Descriptors({number: Held(label=label, stream=number) for number, label in enumerate(labels)})
