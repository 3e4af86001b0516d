"""Collects the files that a run read and changed, the programs that it ran and the addresses that it used."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records import Event, Operation, Record
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import decode

_KERNEL_FILESYSTEMS = (b"/proc/", b"/sys/", b"/dev/")
_SYSTEM = (*(f"{folder}/".encode() for folder in SYSTEM_FOLDERS), *_KERNEL_FILESYSTEMS)


@dataclass(frozen=True)
class RunActivity:
    """What a run did. Paths are absolute, and each list is in the order of first use."""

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
    """Includes failed connections."""

    def to_json(self) -> dict[str, Any]:
        return {name: list(items) for name, items in vars(self).items()}


class ActivityCollector:
    """Builds a `RunActivity`. Pass each event to the method that `handlers` has for its operation."""

    def __init__(self) -> None:
        self._read: dict[bytes, None] = {}
        self._exists: dict[bytes, bool] = {}
        self._made: set[bytes] = set()
        self._folders: dict[bytes, None] = {}
        self._programs: dict[bytes, None] = {}
        self._addresses: dict[bytes, None] = {}
        making = Operation.CREATE, Operation.SYMLINK
        writing = Operation.OPEN_WRITE, Operation.TRUNCATE, Operation.METADATA_WRITE
        self.handlers: dict[Operation, Callable[[Event], None]] = {
            Operation.OPEN_READ: partial(_note_path, self._read),
            Operation.MKDIR: partial(_note_path, self._folders),
            Operation.EXECUTE: partial(_note_path, self._programs),
            **dict.fromkeys((*making, *writing), self._on_change),
            **dict.fromkeys((Operation.REMOVE, Operation.RENAME, Operation.LINK), self._on_naming),
            **dict.fromkeys((Operation.CONNECT, Operation.SEND), self._on_address),
        }

    def summary(self, record: Record, first: Mapping[bytes, FileState]) -> RunActivity:
        """Return the activity so far. `first` is the first inventory, by path."""
        folders = {*self._folders, *(path for path, it in first.items() if it.kind is FileKind.DIRECTORY)}
        own = record.workspace + b"/", b"/dev/shm/"

        def files(paths: Iterable[bytes], but: tuple[bytes, ...] = _KERNEL_FILESYSTEMS) -> tuple[str, ...]:
            named = (path for path in paths if path.startswith(b"/") and path not in folders)
            return tuple(decode(path) for path in named if path.startswith(own) or not path.startswith(but))

        gone = [path for path, exists in self._exists.items() if not exists]
        new = self._made - first.keys()
        return RunActivity(
            files((path for path in self._read if path not in new or self._exists[path]), _SYSTEM),
            files(path for path, exists in self._exists.items() if exists),
            files(path for path in gone if path not in new),
            files(path for path in gone if path in new),
            tuple(map(decode, self._programs)),
            tuple(map(decode, self._addresses)),
        )

    def _on_change(self, event: Event) -> None:
        if event.errno is None and (path := event.location):
            if event.operation in (Operation.CREATE, Operation.SYMLINK):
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
            self._made.add(path)
        self._exists[path] = True

    def _on_address(self, event: Event) -> None:
        """Note an address, except libc's own: a missing socket, netlink, or a route lookup on port 0."""
        path = event.path
        if path and event.errno != "ENOENT" and not path.startswith(b"netlink:") and not path.endswith(b":0"):
            self._addresses[path] = None


def _note_path(paths: dict[bytes, None], event: Event) -> None:
    if event.errno is None and event.path:
        paths[event.path] = None
