"""An event: one thing that the candidate did, or tried to do."""

import builtins
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from tracewake.records._support.text import decode

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

OWN_ROOT = b"/proc/self/root"
"""Prefix for the path of a pseudo-symlink that represents the candidate's own mounts in `Extra.links`."""
SCRATCH = b"tmpfs:"
"""Prefix for a path on a tmpfs that the candidate mounted, which is invisible outside its sandbox."""
KERNEL_FILESYSTEMS = (b"/proc/", b"/sys/", b"/dev/")
"""Prefixes for the paths that the kernel provides. `/dev/shm/` is among them, though it holds real files."""


class Operation(StrEnum):
    """The kind of an event: what was done to a file, a process, a socket or the fake service."""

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
    """The preceding syscall changed the committed content of a database that the policy names."""
    SNAPSHOT = "snapshot"
    """The observer captured such a database: at the start, at the end, or on losing track of it."""
    REFUSED = "refused"
    """The observer failed the syscall, because it could not have traced the effects."""
    GAP = "gap"
    """Something happened that the observer could not see. One gap makes the evidence invalid."""


class Extra(Struct, frozen=True, omit_defaults=True, gc=False):
    """The optional fields of an event."""

    via: bytes | None = None
    """The hard link through which the file was reached, when `path` is the link's original name."""
    origins: tuple[bytes, ...] = ()
    """The file's other present or past names. The policy is applied to these too."""
    links: tuple[tuple[bytes, bytes], ...] = ()
    """Each symlink followed while resolving `named`: its path and its target."""
    moved: bool = False
    """The file was renamed, so the fd may have been opened under another name."""
    no_probe: bool = False
    """ENOENT or ENOTDIR here is not a harmless probe: the file exists, or would have been created."""
    unconfirmed: bool = False
    """The syscall may or may not have taken effect, as when the process was killed during it."""
    directory: bool = False
    carried: bool = False
    """The path changed because a parent directory was renamed."""
    exchange: bool = False
    """Both names exist afterwards: the rename swapped them, or they were links to one file."""
    text: bytes | None = None
    """The target of a new symlink."""
    argv: tuple[bytes, ...] = ()
    interpreter: bool = False
    """The kernel ran this program as a script's `#!` interpreter."""
    child: int | None = None
    status: int | None = None
    """A process's exit status, or the service's HTTP status."""
    signal: str | None = None
    journal: Count | None = None
    """The number of the journal entry that holds this request, counted from 0."""
    content: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    """The digest of a database's committed state, which is stored as one file in the record's contents."""
    reason: str | None = None
    within_run: bool = False
    """The path belongs to the run: its own /proc entry or socket, or a credential that it created."""
    discarded: bool = False
    """The system's `ps` opened this /proc/PID/environ, as it does for every process, without printing it."""
    placeholder: Count | None = None
    """The event at which the candidate's nested sandbox created this path, which is still empty."""
    masked: bool = False
    """The syscall failed on a tmpfs that the candidate mounted over a real file with this path."""
    inherited: bool = False
    """The user's shell opened this file, and the command inherited it as standard input."""
    tool_call: str | None = None
    """The id of a tool call that a coding agent put into this program's environment. It is not evidence."""
    modes: tuple[Count, Count] | None = None
    """The file's permission bits before and after a syscall that changed them."""
    relinked: bool = False
    """With a writable system: the run itself made or moved one of the symlinks in `links`."""
    hosts: tuple[bytes, ...] = ()
    """The names that the system's resolver or hosts file gave for the address in `path`, latest first."""
    resolver: bool = False
    """`path` is the system's DNS server, and everything that is sent on this socket gets an event."""
    route_probe: bool = False
    """A resolver library's UDP connect, to rank a host's addresses. Anything sent on it gets an event."""
    lookup: tuple[bytes, ...] = ()
    """The name in this query to the system's DNS server, and then its spellings under the search list."""
    requested: bytes | None = None
    """The `host:port` that the program asked the proxy at `path` for. It is reported, and is no evidence."""
    blocked: bool = False
    """Under --enforce: the observer failed the syscall with EACCES, and the kernel never ran it."""
    approved: Count | None = None
    """Under --ask: the policy forbids this, and a person allowed it in answer to the question so numbered."""


NO_EXTRA = Extra()


class LogPosition(Struct, frozen=True, array_like=True, gc=False):
    """The position of an imported event in the source log."""

    file: bytes
    line: Count
    """Counted from 1. For a syscall that the log splits over two lines, the first of them."""


class Event(Struct, frozen=True, array_like=True, gc=False):
    """One syscall or service request that the candidate made or attempted.

    Events are stored as arrays in field order, so add a new field at the end, with a default.
    """

    seq: Count
    """Counted from 1, without holes."""
    micros: Count
    """Microseconds since the run began."""
    step: Count
    """The step that started this process or its ancestor."""
    pid: Count
    """The process ID (thread group ID), even if another thread made the syscall."""
    program: builtins.bytes
    call: str
    """The system call, or the HTTP method."""
    operation: Operation
    path: builtins.bytes | None = None
    """The resolved path (for a hard link, the original name), a socket address, or a request's target."""
    errno: str | None = None
    named: builtins.bytes | None = None
    """The path as the program passed it, if that differs from `path`."""
    target: builtins.bytes | None = None
    """The new name in a rename or link."""
    bytes: Count | None = None
    extra: Extra = NO_EXTRA
    source: LogPosition | None = None
    """Set only on imported events."""

    @property
    def time(self) -> float:
        """Seconds since the run began."""
        return self.micros / 1e6

    @property
    def completed(self) -> bool:
        """True if the syscall is known to have succeeded."""
        return self.errno is None and not self.extra.unconfirmed

    @property
    def location(self) -> builtins.bytes | None:
        """The file's path at the time of the event: the hard link that was used, or else `path`."""
        return self.extra.via or self.path

    def to_json(self) -> dict[str, Any]:
        """Return the fields of `tracewake events --json`, without the verdict."""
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
        if self.extra.hosts:
            fields["endpoint"] = named_endpoints(self)[0]
        for name in Extra.__struct_fields__:
            if (value := getattr(self.extra, name)) != getattr(NO_EXTRA, name):
                fields[name] = value
        return {name: _plain(value) for name, value in fields.items()}


def named_endpoints(event: Event) -> list[bytes]:
    """Return `name:port` for each name of a network event's address."""
    port = (event.path or b"").rpartition(b":")[2]
    return [b"%s:%s" % (name, port) for name in event.extra.hosts]


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return decode(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
