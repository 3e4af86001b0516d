"""Captures each committed state of the SQLite databases that the policy names, as a `commit` event.

A writer is stopped at each write until the observer has read the files, so no commit can be missed.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec import Struct, field

from tracewake.records import Event, Operation
from tracewake.records._files import sqlite_state as sqlite
from tracewake.records._files.sqlite_state import UnknownStateError, WriteAheadLog, WriteInProgressError
from tracewake.records._format.events import Extra
from tracewake.records._format.layout import MAX_CONTENT_BYTES
from tracewake.records._format.model import ContentStatus
from tracewake.tracer._fs.snapshots import Snapshotter
from tracewake.tracer._state.event_buffer import OBSERVER, EventBuffer
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import TracedProcess

_CHANGE_NAMES = "create write map_write truncate remove rename link symlink mkdir"
_CHANGES = frozenset(map(Operation, _CHANGE_NAMES.split()))
_MAIN = ""
_PARTS = (_MAIN, sqlite.JOURNAL, sqlite.LOG)


class _CapturedDatabase(Struct, eq=False):
    path: bytes
    state: bytes = b""
    """The database's bytes as last reported, or empty while the file does not exist."""
    log: WriteAheadLog = field(default_factory=WriteAheadLog)
    stale: bool = True
    """The files have changed since `state` was read."""
    abandoned: bool = False


class CommitCapture:
    def __init__(self, paths: Iterable[bytes], snapshotter: Snapshotter, event_buffer: EventBuffer) -> None:
        self._snapshotter = snapshotter
        self._event_buffer = event_buffer
        self._all = list(map(_CapturedDatabase, paths))
        self._parts = {it.path + part.encode(): (it, part) for it in self._all for part in _PARTS}

    def start(self) -> None:
        self._take_snapshots(first=True)
        if self._all:
            self._event_buffer.listen(self._on_event, _CHANGES)

    def finish(self) -> None:
        self._take_snapshots(first=False)

    def _take_snapshots(self, *, first: bool) -> None:
        for database in (it for it in self._all if not it.abandoned):
            with self._abandon_on_error(database):
                database.log, database.stale = WriteAheadLog(), True
                state, files = _read_state(database, read_log=True)
                if not first and state != database.state:
                    raise UnknownStateError("it changed, and no event explains it")
                self._report(database, state, files, Operation.SNAPSHOT)

    def _on_event(self, event: Event) -> None:
        if event.errno is not None:
            return
        for name in (event.path, event.extra.via, event.target):
            database, part = self._parts.get(name or b"", (None, _MAIN))
            if database and not database.abandoned:
                with self._abandon_on_error(database):
                    self._after_change(database, part, event)

    def _after_change(self, database: _CapturedDatabase, part: str, event: Event) -> None:
        if event.operation is Operation.MAP_WRITE:
            raise UnknownStateError("it was mapped for writing, so it can change unseen")
        database.stale |= part == _MAIN
        try:
            # Read the WAL only after a write to it: during a checkpoint it may hold a commit of another
            # process, whose write is not yet reported.
            state, files = _read_state(database, read_log=part == sqlite.LOG)
        except WriteInProgressError:
            return
        if state != database.state:
            if event.path and event.target:
                # The inode tracker does not know of this rename yet, so check the policy for both names.
                names = (event.path, event.target)
                files += [ResolvedFile(name, it.stat, it.handle) for it in files for name in names]
            process = TracedProcess(event.pid, event.step, event.program)
            self._report(database, state, files, Operation.COMMIT, process, event.call)

    def _report(
        self,
        database: _CapturedDatabase,
        state: bytes,
        files: list[ResolvedFile],
        operation: Operation,
        process: TracedProcess = OBSERVER,
        call: str = "",
    ) -> None:
        kept = self._snapshotter.keep_derived(state, files)
        if isinstance(kept, ContentStatus):
            unreadable = "it is outside the workspace and the home, or the policy forbids reading it"
            raise UnknownStateError(unreadable if kept is ContentStatus.FORBIDDEN else kept.explanation)
        database.state = state
        self._event_buffer.event(process, call, operation, database.path, extra=Extra(content=kept))

    @contextmanager
    def _abandon_on_error(self, database: _CapturedDatabase) -> Iterator[None]:
        try:
            yield
        except (UnknownStateError, OSError) as error:
            database.abandoned = True
            reason = f"it cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
            extra = Extra(reason=reason)
            self._event_buffer.event(OBSERVER, "", Operation.SNAPSHOT, database.path, extra=extra)


def _read_state(database: _CapturedDatabase, *, read_log: bool) -> tuple[bytes, list[ResolvedFile]]:
    """Return the database's committed bytes, and the files that they were read from."""
    with ExitStack() as stack:
        main, journal, log = (_open(stack, database.path + part.encode()) for part in _PARTS)
        if read_log:
            database.stale |= database.log.advance(partial(_read, log), _size(log))
        if not database.stale:
            return database.state, []
        sqlite.refuse_hot_journal(_read(journal, 1, 0))
        state = sqlite.committed(_read(main, min(_size(main), MAX_CONTENT_BYTES + 1), 0), database.log)
        database.stale = False
        return state, [opened[1] for opened in (main, log) if opened]


_Opened = tuple[int, ResolvedFile] | None


def _read(file: _Opened, length: int, offset: int) -> bytes:
    return os.pread(file[0], length, offset) if file else b""


def _size(file: _Opened) -> int:
    return os.fstat(file[0]).st_size if file else 0


def _open(stack: ExitStack, path: bytes) -> _Opened:
    """Open a file, refusing symlinks: the observer is privileged, and events name only resolved paths."""
    *directories, name = path.split(b"/")
    fd = None
    try:
        for directory in directories:
            fd = os.open(directory or b"/", os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
            stack.callback(os.close, fd)
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                raise UnknownStateError("the way to it leads through a symlink or a file; name the real file")
        found = os.stat(name, dir_fd=fd, follow_symlinks=False)
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            raise UnknownStateError("it, its journal or its log is not a plain file with one name")
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
    except FileNotFoundError:
        return None
    stack.callback(os.close, fd)
    return fd, ResolvedFile(path, os.fstat(fd), path)
