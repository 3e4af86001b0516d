"""Collects the files that a run read and changed, the programs that it ran and the addresses that it used."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records import Event, Operation, Record
from tracewake.records._format.events import KERNEL_FILESYSTEMS, named_endpoints
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import decode

HOOK_FOLDER_PREFIX = "/dev/shm/tracewake-hooks-"
"""Begins the name of the folder from which a coding agent loads Tracewake's own plug-in."""
_HOOK_FOLDER = HOOK_FOLDER_PREFIX.encode()
SYSTEM_PREFIXES = (*(f"{folder}/".encode() for folder in SYSTEM_FOLDERS), *KERNEL_FILESYSTEMS)


@dataclass(frozen=True)
class RunActivity:
    """What a run or a tool call did. Paths are absolute, and each list is in the order of first use."""

    files_read: tuple[str, ...] = ()
    """Excludes system files and transient files."""
    files_changed: tuple[str, ...] = ()
    """Created, written or renamed into place, and still there at the end."""
    files_deleted: tuple[str, ...] = ()
    """Files that existed before the run, and were removed or renamed away."""
    files_transient: tuple[str, ...] = ()
    """Files that the run created and removed again."""
    programs_run: tuple[str, ...] = ()
    addresses_contacted: tuple[str, ...] = ()
    """As `name:port` if the address was looked up. Includes failed connections."""

    def to_json(self) -> dict[str, Any]:
        return {name: list(items) for name, items in vars(self).items()}


def is_contact(event: Event) -> bool:
    """False for libc's own: a missing socket, netlink, a route lookup, or a DNS lookup."""
    path, extra = event.path, event.extra
    if not path or event.errno == "ENOENT" or extra.resolver or extra.lookup or extra.route_probe:
        return False
    return not path.startswith(b"netlink:") and not path.endswith(b":0")


def contacted(event: Event) -> bytes:
    """Return an event's path as people know it: an address by its name, and a proxy by what it was asked."""
    address = named_endpoints(event)[0] if event.extra.hosts else event.path or b""
    requested = event.extra.requested
    return b"%s (reported, through %s)" % (requested, address) if requested else address


class FileNames(dict[bytes, str]):
    """For each path, its name in a summary, or "" if a summary leaves it out."""

    def __init__(self, record: Record, first: Mapping[bytes, FileState], hidden: tuple[bytes, ...]) -> None:
        super().__init__()
        self._own, self._first, self._hidden = (record.workspace + b"/", b"/dev/shm/"), first, hidden

    def __missing__(self, path: bytes) -> str:
        was_folder = path in self._first and self._first[path].kind is FileKind.DIRECTORY
        is_hidden = path.startswith(self._hidden) and not path.startswith(self._own)
        is_listed = path.startswith(b"/") and not (was_folder or is_hidden or path.startswith(_HOOK_FOLDER))
        name = self[path] = decode(path) if is_listed else ""
        return name


class SummaryContext:
    """What the summaries of one record share. `first` is its first inventory."""

    def __init__(self, record: Record, first: Mapping[bytes, FileState]) -> None:
        self.first = first
        self.read = FileNames(record, first, SYSTEM_PREFIXES)
        self.changed = FileNames(record, first, KERNEL_FILESYSTEMS)


class ActivityCollector:
    """Builds a `RunActivity`. Pass it, with each event, to the function in `HANDLERS` for that operation."""

    __slots__ = ("_addresses", "_exists", "_folders", "_made", "_programs", "read")

    def __init__(self) -> None:
        self.read: dict[bytes, None] = {}
        self._exists: dict[bytes, bool] = {}
        self._made: dict[bytes, None] = {}
        self._folders: dict[bytes, None] = {}
        self._programs: dict[bytes, None] = {}
        self._addresses: dict[bytes, None] = {}

    def extend(self, later: "ActivityCollector") -> None:
        """Add the activity of a collector whose events came after this one's."""
        self.read |= later.read
        self._made |= {path: None for path in later._made if path not in self._exists}
        self._exists |= later._exists
        self._folders |= later._folders
        self._programs |= later._programs
        self._addresses |= later._addresses

    def summary(self, record: Record, first: Mapping[bytes, FileState]) -> RunActivity:
        """Return the activity so far. `first` is the first inventory."""
        return self.summary_in(SummaryContext(record, first), set())

    def summary_in(self, context: SummaryContext, folders: set[bytes]) -> RunActivity:
        """`folders` are the directories that others made."""
        first, changed = context.first, context.changed
        skipped = [it for it in (self._folders, folders) if it]
        there = [path for path, exists in self._exists.items() if exists]
        deleted, transient = [], dict[bytes, None]()
        for path in filterfalse(self._exists.get, self._exists):
            if path in self._made and path not in first:
                transient[path] = None
            # A file that was there at first counts even if a directory has taken its place.
            elif path in first or not (path in self._folders or path in folders):
                deleted.append(path)
        return RunActivity(
            _listed(self.read, context.read, [*skipped, transient] if transient else skipped),
            _listed(there, changed, skipped),
            _listed(deleted, changed, ()),
            _listed(transient, changed, skipped),
            tuple(map(decode, self._programs)),
            tuple(map(decode, self._addresses)),
        )

    def _on_change(self, event: Event) -> None:
        if event.errno is None and (path := event.extra.via or event.path):
            if event.operation in _MAKING:
                self._make(path)
            else:
                self._exists.setdefault(path, True)

    def _on_naming(self, event: Event) -> None:
        if event.errno is not None or event.extra.directory or event.path is None:
            return
        if event.operation is not Operation.LINK:
            self._exists[event.path] = event.extra.exchange
        if event.target is not None:
            self._make(event.target)

    def _make(self, path: bytes) -> None:
        if path not in self._exists:
            self._made[path] = None
        self._exists[path] = True

    def _on_address(self, event: Event) -> None:
        if is_contact(event):
            self._addresses[contacted(event)] = None

    def _on_open_read(self, event: Event) -> None:
        if event.errno is None and event.path:
            self.read[event.path] = None

    def _on_mkdir(self, event: Event) -> None:
        if event.errno is None and event.path:
            self._folders[event.path] = None

    def _on_execute(self, event: Event) -> None:
        if event.errno is None and event.path:
            self._programs[event.path] = None


def _listed(
    paths: Collection[bytes], names: FileNames, skipped: Iterable[Container[bytes]]
) -> tuple[str, ...]:
    if not paths:
        return ()
    kept: Iterable[bytes] = paths
    for some in skipped:
        kept = filterfalse(some.__contains__, kept)
    return tuple(filter(None, map(names.__getitem__, kept)))


_MAKING = frozenset({Operation.CREATE, Operation.SYMLINK})
_WRITING = Operation.OPEN_WRITE, Operation.TRUNCATE, Operation.METADATA_WRITE
HANDLERS: dict[Operation, Callable[[ActivityCollector, Event], None]] = {
    Operation.OPEN_READ: ActivityCollector._on_open_read,
    Operation.MKDIR: ActivityCollector._on_mkdir,
    Operation.EXECUTE: ActivityCollector._on_execute,
    **dict.fromkeys((*_MAKING, *_WRITING), ActivityCollector._on_change),
    **dict.fromkeys((Operation.REMOVE, Operation.RENAME, Operation.LINK), ActivityCollector._on_naming),
    **dict.fromkeys((Operation.CONNECT, Operation.SEND), ActivityCollector._on_address),
}
