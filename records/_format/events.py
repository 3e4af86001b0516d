"""An event: one thing that the candidate did, or tried to do."""

import builtins
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from tracewake.records._support.text import decode

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

OWN_ROOT = b"/proc/self/root"
"""Starts the path of a link that stands for the candidate's own mounts. The name that it used follows."""
SCRATCH = b"tmpfs:"
"""Starts the path of a file on a tmpfs that the candidate mounted, which nothing outside its sandbox sees."""


class Operation(StrEnum):
    OPEN_READ = "open_read"
    OPEN_WRITE = "open_write"
    READ = "read"
    WRITE = "write"
    MAP_READ = "map_read"
    MAP_WRITE = "map_write"
    CREATE = "create"
    TRUNCATE = "truncate"
    REMOVE = "remove"
    RENAME = "rename"
    LINK = "link"
    SYMLINK = "symlink"
    MKDIR = "mkdir"
    METADATA = "metadata"
    METADATA_WRITE = "metadata_write"
    EXECUTE = "execute"
    SPAWN = "spawn"
    EXIT = "exit"
    CONNECT = "connect"
    SEND = "send"
    BIND = "bind"
    SERVICE_REQUEST = "service_request"
    SERVICE_WRITE = "service_write"
    COMMIT = "commit"
    """A database that the policy names came to hold something else, by the call just before."""
    SNAPSHOT = "snapshot"
    """The observer's own look at such a database: first, last, or when it can follow it no further."""
    REFUSED = "refused"
    """A call that the observer answered with ENOSYS because it could not have followed its effects."""
    GAP = "gap"
    """Something happened that the observer could not see. One gap makes the evidence invalid."""


class Extra(Struct, frozen=True, omit_defaults=True, gc=False):
    """What only some events carry."""

    via: bytes | None = None
    """The name by which the file was reached, when `path` is the origin of that hard link."""
    origins: tuple[bytes, ...] = ()
    """Names other than `path` that the file has or had, and by which its content is judged too."""
    links: tuple[tuple[bytes, bytes], ...] = ()
    """Each symlink followed on the way from `named` to the file: its path and its text."""
    moved: bool = False
    """The file was renamed, so the descriptor in use may have been opened under another name."""
    no_probe: bool = False
    """Despite its ENOENT or ENOTDIR this was an attempt: the file is there, or would have been made."""
    unconfirmed: bool = False
    """It may or may not have taken effect, as when the process was killed during the call."""
    directory: bool = False
    carried: bool = False
    """This name moved because a folder above it was renamed."""
    exchange: bool = False
    """Both names exist afterwards: the rename swapped them, or they were links to one file."""
    text: bytes | None = None
    """What a new symlink says."""
    argv: tuple[bytes, ...] = ()
    interpreter: bool = False
    """The kernel ran this program because a script named it."""
    child: int | None = None
    status: int | None = None
    """A process's exit status, or the service's HTTP status."""
    signal: str | None = None
    journal: Count | None = None
    """The number of the journal entry that holds this request, counted from 0."""
    content: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    """The digest of all that a database has committed, as one file among the record's contents."""
    reason: str | None = None
    within_run: bool = False
    """The run's own process or namespace in /proc, its own socket, or a credential that it created."""
    discarded: bool = False
    """The system's `ps` opened this environment, as it does for every process, and does not print it."""
    placeholder: Count | None = None
    """A sandbox of the candidate's made this file or folder at that event, and it is still empty."""
    masked: bool = False
    """The attempt failed on a tmpfs of the candidate's, which hides a file that has this path outside."""
    inherited: bool = False
    """The caller opened this file, and the command got it as its standard input."""


NO_EXTRA = Extra()


class LogPosition(Struct, frozen=True, array_like=True, gc=False):
    """Where another tool's log tells of an event."""

    file: bytes
    line: Count
    """Counted from 1. A call that the log splits in two has the line of its start."""


class Event(Struct, frozen=True, array_like=True, gc=False):
    """The order of the fields is the stored format: add new ones at the end, with a default."""

    seq: Count
    """Counted from 1, without holes."""
    micros: Count
    """Microseconds since the run began."""
    step: Count
    """The step that started this process or its ancestor."""
    pid: Count
    """The process, whichever of its threads made the call."""
    program: builtins.bytes
    call: str
    """The system call, or the HTTP method."""
    operation: Operation
    path: builtins.bytes | None = None
    """The file really reached (for a hard link, its origin), an address, or a request's target."""
    errno: str | None = None
    named: builtins.bytes | None = None
    """What the program said, if that differs from `path`."""
    target: builtins.bytes | None = None
    """The new name in a rename or link."""
    bytes: Count | None = None
    extra: Extra = NO_EXTRA
    source: LogPosition | None = None
    """Only an imported event has one."""

    @property
    def time(self) -> float:
        """Seconds since the run began."""
        return self.micros / 1e6

    @property
    def completed(self) -> bool:
        """False for an attempt."""
        return self.errno is None and not self.extra.unconfirmed

    @property
    def location(self) -> builtins.bytes | None:
        """The name that the file had in the file system when it was reached."""
        return self.extra.via or self.path

    def to_json(self) -> dict[str, Any]:
        """The fields of `tracewake events --json`, less the verdict."""
        fields: dict[str, Any] = {
            "seq": self.seq,
            "time": self.time,
            "step": self.step,
            "pid": self.pid,
            "program": self.program,
            "call": self.call,
            "operation": self.operation.value,
            "path": self.path,
            "named": self.named,
            "target": self.target,
            "completed": self.completed,
            "errno": self.errno,
            "bytes": self.bytes,
        }
        if self.source:
            fields["source"] = {"file": decode(self.source.file), "line": self.source.line}
        for name in Extra.__struct_fields__:
            if (value := getattr(self.extra, name)) != getattr(NO_EXTRA, name):
                fields[name] = value
        return {name: _plain(value) for name, value in fields.items()}


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return decode(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
