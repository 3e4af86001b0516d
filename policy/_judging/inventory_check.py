"""Finds changes between the first and last inventory that no event explains, such as a missed syscall."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracewake.records import Event, Operation, Record
from tracewake.records._format.model import ContentStatus, FileKind, FileState
from tracewake.records._support.text import decode, relative

_CREATING = frozenset({Operation.CREATE, Operation.SYMLINK, Operation.MKDIR, Operation.BIND})
_NAMING = _CREATING | {Operation.REMOVE, Operation.RENAME, Operation.LINK}
CHANGING = _NAMING | {Operation.OPEN_WRITE, Operation.TRUNCATE, Operation.METADATA_WRITE}
"""Operations that explain a change. write and mmap are left out, since the open before them counts."""


@dataclass(frozen=True, slots=True)
class UnexplainedChange:
    """A difference between the two inventories that no event explains."""

    path: bytes
    change: str
    """The rest of a sentence that starts with the path, as in `disappeared`."""

    def describe(self, workspace: bytes) -> str:
        return f"{decode(relative(self.path, workspace))} {self.change}"


def is_unlisted(file: FileState) -> bool:
    """Whether this is a directory that could not be listed, so that the inventory may lack its files."""
    return file.kind is FileKind.DIRECTORY and file.keeping is ContentStatus.UNREAD


class InventoryCheck:
    def __init__(self) -> None:
        self._exists: dict[bytes, bool | None] = {}
        """For each path that an event created or removed, whether it exists now. None if unconfirmed."""
        self._written: set[bytes] = set()
        self._metadata_changed: set[bytes] = set()

    def feed(self, event: Event) -> None:
        """Process an event whose operation is in `CHANGING`."""
        path, operation = event.path, event.operation
        if event.errno is not None or path is None:
            return
        if operation not in _NAMING:
            changed = self._metadata_changed if operation is Operation.METADATA_WRITE else self._written
            changed.update((path, event.extra.via or path, *event.extra.origins))
            return
        if operation is not Operation.LINK:
            gone = operation in (Operation.REMOVE, Operation.RENAME) and not event.extra.exchange
            self._exists[path] = None if event.extra.unconfirmed else not gone
        if event.target is not None:
            self._exists[event.target] = None if event.extra.unconfirmed else True

    @property
    def changed(self) -> set[bytes]:
        """Every path that an event changed."""
        return {*self._exists, *self._written, *self._metadata_changed}

    def unexplained(self, record: Record, first: dict[bytes, FileState]) -> Iterator[UnexplainedChange]:
        inventoried = tuple(folder.rstrip(b"/") + b"/" for folder in record.inventoried)
        expected = set(first)
        expected.difference_update(self._exists)
        expected.update(
            path for path, exists in self._exists.items() if exists and path.startswith(inventoried)
        )
        unlisted, shares_files = set(), record.shares_files
        for file in record.last_inventory:
            expected.discard(file.path)
            if shares_files and is_unlisted(file):
                unlisted.add(file.path)
            if (before := first.get(file.path)) == file and file.path not in self._exists:
                continue  # Fast path for the many files that are as they were.
            if change := self._unexplained_change(before, file):
                yield UnexplainedChange(file.path, change)
        for path in sorted(expected):
            if not (unlisted and unlisted.intersection(_folders_above(path))):
                yield UnexplainedChange(path, "disappeared")

    def _unexplained_change(self, before: FileState | None, after: FileState) -> str | None:
        if after.path in self._exists:
            return "came back" if self._exists[after.path] is False else None
        if before is None:
            return "appeared"
        if (before.kind, before.link) != (after.kind, after.link):
            return "was replaced"
        if after.path in self._written:
            return None  # A write explains a new mode too, because it clears the setuid bit.
        if before.size != after.size or self._differs(before, after):
            return "changed"
        is_explained = before.mode == after.mode or after.path in self._metadata_changed
        return None if is_explained else "changed its mode"

    def _differs(self, before: FileState, after: FileState) -> bool:
        if before.modified is None or (before.digest and after.digest):
            return before.digest != after.digest
        return before.modified != after.modified and after.path not in self._metadata_changed


def _folders_above(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path
