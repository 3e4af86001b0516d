"""The one list of the files that a run, a tool call or a command changed."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from tracewake.records import Event, Operation, Record
from tracewake.records._files.history import FileAtEvent, FileHistory, WorkspaceHistory
from tracewake.records._format.events import KERNEL_FILESYSTEMS
from tracewake.records._format.model import ContentStatus, FileKind, FileState

EventSelector = Callable[[Event], bool]


class ChangeKind(StrEnum):
    CREATED = "created"
    MODIFIED = "modified"
    DELETED = "deleted"
    RENAMED = "renamed"
    """The content or the mode may have changed too."""
    MODE_CHANGED = "mode_changed"
    TRANSIENT = "transient"
    """Made, and then removed again."""


class ChangedFile(Struct, frozen=True, gc=False):
    """The net change to one path. `patches.file_patch` gives its lines."""

    path: bytes
    """Absolute. For a rename, the new path."""
    kind: ChangeKind
    before: FileState | None
    """None if there was no file. For a rename, its `path` is the old path."""
    after: FileState | None
    """None if there is no file. If the record has no version, this and `before` have the status `unread`."""
    first: Event
    """The first event that took part in the change."""
    last: Event
    """The last such event. Of one process's writes in a row, only the first counts."""
    exact: bool = True
    """False if `before` or `after` is only the nearest stored version, or holds another call's edits too."""

    @property
    def old_path(self) -> bytes:
        return self.before.path if self.before else self.path


class ChangeIndex:
    """Lists changed files. Feed it a record's events in order, or use `of`."""

    def __init__(self, record: Record, history: WorkspaceHistory | None = None) -> None:
        """If `history` is given, its owner feeds it."""
        self.record = record
        self.history = history or WorkspaceHistory(record)

    @classmethod
    def of(cls, record: Record) -> "ChangeIndex":
        return cls(record, WorkspaceHistory.of(record))

    def feed(self, events: Iterable[Event]) -> None:
        self.history.feed(events)

    def changes(self, select: EventSelector | None = None) -> list[ChangedFile]:
        """The files and symlinks that the selected events changed (by default all), in order of first change.

        A directory counts as no file, as in git. A file that was rewritten with the same bytes is left out.
        """
        end = self.history.end()
        found = (self._change(history, select, end) for history in self._touched())
        changes = {change.path: change for change in found if change}
        for change in [it for it in changes.values() if it.kind is ChangeKind.CREATED]:
            if (source := self._renamed_from(change, changes)) is not None:
                del changes[source.path]
                changes[change.path] = replace(
                    change,
                    kind=ChangeKind.RENAMED,
                    before=source.before,
                    first=min(source.first, change.first, key=lambda event: event.seq),
                    exact=source.exact and change.exact,
                )
        return sorted(changes.values(), key=attrgetter("first.seq"))

    def _touched(self) -> Iterator[FileHistory]:
        own = self.record.workspace + b"/", b"/dev/shm/"
        for path, history in list(self.history.files.items()):
            if history.touches and (path.startswith(own) or not path.startswith(KERNEL_FILESYSTEMS)):
                yield history

    def _change(self, history: FileHistory, select: EventSelector | None, end: int) -> ChangedFile | None:
        touches = history.touches
        chosen = [index for index, it in enumerate(touches) if select(it)] if select else range(len(touches))
        if not chosen:
            return None
        first, last, following = touches[chosen[0]], touches[chosen[-1]], chosen[-1] + 1
        end = touches[following].seq if following < len(touches) else end
        old, new = self.history.state_at(history.path, first.seq), self.history.state_at(history.path, end)
        before, after = _file_state(history, old, first, first.seq), _file_state(history, new, last, end)
        exact = (old.exact or not old.exists) and (new.exact or not new.exists)
        kind = _change_kind(before, after, map(touches.__getitem__, chosen), exact)
        is_alone = following - chosen[0] == len(chosen)
        if kind is None:
            return None
        return ChangedFile(history.path, kind, before, after, first, last, exact and is_alone)

    def _renamed_from(self, created: ChangedFile, changes: dict[bytes, ChangedFile]) -> ChangedFile | None:
        for source in map(changes.get, self.history.former_paths(created.path, created.last.seq + 1)):
            if source and source.kind is ChangeKind.DELETED and source.before and created.after:
                return source if source.before.kind is created.after.kind else None
        return None


def same_content(before: FileState, after: FileState) -> bool:
    """Whether two states are known to have the same bytes, or to be the same symlink."""
    if before.kind is not after.kind:
        return False
    if before.kind is not FileKind.FILE:
        return before.link == after.link
    return before.equals(after) or (_is_known_empty(before) and _is_known_empty(after))


def _is_known_empty(file: FileState) -> bool:
    return not file.size and (file.keeping is not ContentStatus.UNREAD or file.modified is not None)


def _file_state(history: FileHistory, moment: FileAtEvent, event: Event, seq: int) -> FileState | None:
    if not moment.exists or (moment.file is None and event.extra.directory):
        return None
    file = moment.file or FileState(
        history.path, history.kind_at(seq), history.mode_at(seq) or 0, keeping=ContentStatus.UNREAD
    )
    return None if file.kind is FileKind.DIRECTORY else file


def _change_kind(
    before: FileState | None, after: FileState | None, events: Iterable[Event], exact: bool
) -> ChangeKind | None:
    if before is None and after is None:
        return ChangeKind.TRANSIENT if any(map(_makes_file, events)) else None
    if before is None or after is None:
        return ChangeKind.CREATED if after else ChangeKind.DELETED
    only_metadata = all(event.operation is Operation.METADATA_WRITE for event in events)
    if not only_metadata and not (exact and same_content(before, after)):
        return ChangeKind.MODIFIED
    return ChangeKind.MODE_CHANGED if before.mode != after.mode else None


def _makes_file(event: Event) -> bool:
    is_moved_in = event.target is not None and not event.extra.directory
    return is_moved_in or event.operation in (Operation.CREATE, Operation.SYMLINK)
