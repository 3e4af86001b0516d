"""Saves the true state of each path just before a tracee changes it, for `tracewake undo`. Host mode only."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from types import MappingProxyType

from msgspec import Struct, field
from msgspec.structs import replace

from tracewake.policy._judging.rules import Permission, PolicyRules
from tracewake.policy._matching.paths import PathPatterns
from tracewake.records._format.events import KERNEL_FILESYSTEMS
from tracewake.records._originals import model, real_files
from tracewake.records._originals.model import SavedPath, SavedState
from tracewake.records._originals.store import JOURNAL, OriginalsStore
from tracewake.records._support.text import decode, encode, size
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._fs.inodes import InodeTracker, VersionAllowance
from tracewake.tracer._fs.open_files import Inode, OpenFiles
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import tree
from tracewake.tracer._state.files import ResolvedFile

_SMALL_FILE_BYTES = 1 << 20
_FILE_OVERHEAD = 4096
_SAME_ACTION_SECONDS = 0.1
_HEARTBEAT_SECONDS = 0.01
_PATHS_PER_ITEM = 10_000
_MAX_COPIED_ON_RENAME = 100
"""Up to this many small files are copied when they are renamed, in case the user then changes them."""

AfterSyscall = Callable[[int | None], None]


class PathEffect(Enum):
    """What a syscall is about to do to a path."""

    WRITE = auto()
    """Create or change the file's content, in a way that the observer sees."""
    WRITE_UNSEEN = auto()
    """Open it for writes that may have no syscall, or whose syscalls are not traced."""
    REMOVE = auto()
    KEEP = auto()
    """Create a name, or change a name or a mode. No content is lost, so an old file need not be copied."""
    SET_TIMES = auto()


class _TrackedInode(Struct):
    paths: set[bytes] = field(default_factory=set)
    stamp: tuple[int, ...] | None = None
    """Its mode, size and time after the run's last change. A later difference is another program's work."""
    is_written: bool = False
    writers: set[int] = field(default_factory=set)
    """The threads that are in the middle of a write to it."""
    last_writer: tuple[int, float] = (0, 0)
    """The process that last opened or wrote it, and when."""
    versions: VersionAllowance = field(default_factory=VersionAllowance)


class OriginalsKeeper:
    def __init__(self, sandbox: SandboxSettings, rules: PolicyRules, inodes: InodeTracker) -> None:
        assert sandbox.originals is not None
        self._settings = settings = sandbox.originals
        self._store = OriginalsStore(Path(os.fsdecode(settings.store)))
        self._lock = self._store.lock()
        self._journal = self._store.open_log(JOURNAL)
        self.folder = os.path.dirname(settings.store)
        """Holds the originals of all runs."""
        self._rules = rules
        self._links = inodes
        self._workspace = encode(rules.roots.workspace) + b"/"
        self._hidden = tuple(path + b"/" for path in sandbox.hidden)
        self._own_state = PathPatterns(list(map(decode, settings.own_state)), rules.roots)
        self._others_state = PathPatterns(list(map(decode, settings.others_state)), rules.roots)
        self._is_workspace_in_state = self._is_state(self._workspace + b"file")
        """Some agents keep their git worktrees in their own directory."""
        self._covered: dict[bytes, bool] = {}
        self._paths: dict[bytes, Inode | None] = {}
        """Each path in the journal, and the file that the run left there."""
        self._inodes: dict[Inode, _TrackedInode] = defaultdict(_TrackedInode)
        self.open_files = OpenFiles(self._on_closed)
        """The files that are open for unseen writes. Until they are closed, any change may be the run's."""
        self._unsaved: dict[bytes, str] = {}
        self._syscalls = self._used = 0
        self._started = time.time_ns()
        self._heartbeat = 0.0

    def before_change(
        self, seq: int, pid: int, effect: PathEffect, file: ResolvedFile
    ) -> AfterSyscall | None:
        found = file.stat
        if effect is PathEffect.REMOVE and found is None:
            return None
        if effect in (PathEffect.WRITE, PathEffect.WRITE_UNSEEN) and found and not file.is_file:
            return None
        if effect is PathEffect.SET_TIMES and not (found and _inode(found) in self._inodes):
            return None
        return self._before(seq, pid, effect, dict.fromkeys(self._names(file), (found, effect)))

    def before_rename(
        self, seq: int, pid: int, source: ResolvedFile, target: ResolvedFile, exchange: bool
    ) -> AfterSyscall | None:
        """Renaming a directory changes every path below it."""
        if source.stat is None or source.is_same(target.stat):
            return None
        changes = dict.fromkeys(self._names(target), (target.stat, PathEffect.REMOVE))
        moves: dict[bytes, bytes] = {}
        for old, new in ((source, target), (target, source))[: 1 + exchange]:
            for path, found, _ in tree.try_walk((old.path, old.stat)) if old.stat else ():
                moved = moves[path] = new.path + path[len(old.path) :]
                is_cheap = len(moves) <= _MAX_COPIED_ON_RENAME and found.st_size <= _SMALL_FILE_BYTES
                is_copied = (is_cheap and _inode(found) not in self._inodes) or not self._covers(moved)
                changes[path] = found, PathEffect.REMOVE if is_copied else PathEffect.KEEP
                changes.setdefault(moved, (None, PathEffect.KEEP))
        return self._before(seq, pid, PathEffect.KEEP, changes, moves)

    def before_link(
        self, seq: int, pid: int, source: ResolvedFile, target: ResolvedFile
    ) -> AfterSyscall | None:
        if target.stat is not None:
            return None
        changes = dict.fromkeys(self._names(source), (source.stat, PathEffect.KEEP))
        # A file from O_TMPFILE gets its first name here, and its fd may still be written.
        effect = PathEffect.KEEP if source.stat and source.stat.st_nlink else PathEffect.WRITE_UNSEEN
        return self._before(seq, pid, effect, changes | {target.path: (None, PathEffect.KEEP)})

    def before_write(self, tid: int, pid: int, file: ResolvedFile) -> AfterSyscall | None:
        """Follow a write through an fd, to tell it from another program's. The open saved the content."""
        if file.stat is None or (tracked := self._inodes.get(inode := _inode(file.stat))) is None:
            return None
        tracked.writers.add(tid)

        def after(_: int | None) -> None:
            tracked.writers.discard(tid)
            tracked.last_writer = pid, (now := time.monotonic())
            found = None if inode in self.open_files else lstat(file.path)
            tracked.stamp = _stamp(found) if found and _inode(found) == inode else None
            if now > self._heartbeat + _HEARTBEAT_SECONDS:
                # If the observer is killed, the journal's time tells which changes were still the run's.
                self._heartbeat = now
                with suppress(OSError):
                    os.utime(self._journal.path)

        return after

    def finish(self) -> None:
        """Note what the run left at each path, so that `undo` can tell what has changed since."""
        paths = [*map(self._final, self._paths), *self._other_git_state()]
        skipped = (path for path, is_covered in self._covered.items() if not is_covered)
        folders = {str(it) for path in skipped for it in Path(os.fsdecode(path)).parents}
        with suppress(OSError):
            for start in range(0, len(paths), _PATHS_PER_ITEM):
                self._journal.append(model.AfterRun(paths[start : start + _PATHS_PER_ITEM]))
            summary = model.StoreSummary(
                size=self._used + self._journal.length,
                changed=len(self._paths),
                unsaved=list(self._unsaved.items()),
                state_folders=frozenset(path for path in map(os.fsencode, folders) if path in self._paths),
            )
            self._store.finish(summary)
        self._lock.close()

    def _before(
        self,
        seq: int,
        pid: int,
        effect: PathEffect,
        changes: dict[bytes, tuple[os.stat_result | None, PathEffect]],
        moves: Mapping[bytes, bytes] = MappingProxyType({}),
    ) -> AfterSyscall | None:
        """Write the journal before the syscall runs, so that a kill in between loses nothing."""
        saved: list[SavedPath] = []
        states: dict[Inode | None, SavedState | None] = {}
        for path, (found, how) in changes.items():
            if self._covers(path):
                inode = found and _inode(found)
                if found and inode not in states:
                    states[inode] = self._state(path, found, how, pid)
                saved.append(
                    SavedPath(path, states.get(inode), self._is_foreign(path, found), moves.get(path))
                )
        if not saved:
            return None
        try:
            self._journal.append(model.BeforeSyscall(seq, pid, saved))
        except OSError as error:
            self._unsaved |= {it.path: error.strerror or "" for it in saved if it.path not in self._paths}
            return None
        self._syscalls += 1
        return partial(self._after, self._syscalls - 1, pid, effect, saved)

    def _after(
        self, number: int, pid: int, effect: PathEffect, saved: list[SavedPath], result: int | None
    ) -> None:
        if result is not None and result < 0:
            for path in (it.path for it in saved if it.path not in self._paths):
                self._unsaved.pop(path, None)
            with suppress(OSError):
                self._journal.append(model.FailedSyscall(number))
            return
        for it in saved:
            if (inode := self._paths.get(it.path)) in self._inodes:
                self._inodes[inode].paths.discard(it.path)
        for it in saved:
            found = lstat(it.path)
            self._paths[it.path] = found and _inode(found)
            if found:
                tracked = self._inodes[_inode(found)]
                tracked.paths.add(it.path)
                tracked.stamp = _stamp(found)
                if effect is PathEffect.WRITE_UNSEEN:
                    self.open_files.add(pid, _inode(found))
                tracked.is_written |= effect not in (PathEffect.KEEP, PathEffect.REMOVE)
                if effect in (PathEffect.WRITE, PathEffect.WRITE_UNSEEN):
                    tracked.last_writer = pid, time.monotonic()
        for state in (it.state for it in saved if it.state):
            if (gone := self._inodes.get(state.inode)) and not gone.paths:
                del self._inodes[state.inode]  # The next new file may get this inode number.

    def _on_closed(self, inode: Inode) -> None:
        if tracked := self._inodes.get(inode):
            found = (it for it in map(lstat, tracked.paths) if it and _inode(it) == inode)
            tracked.stamp = next(map(_stamp, found), None)

    def _covers(self, path: bytes) -> bool:
        if (known := self._covered.get(path)) is None:
            is_ours = (path + b"/").startswith(self._hidden)
            is_outside = not (path + b"/").startswith(self._workspace)
            is_left_out = (
                is_ours
                or (is_outside and (not path.startswith(b"/") or path.startswith(KERNEL_FILESYSTEMS)))
                or (is_outside and b"/__pycache__/" in path + b"/")
                or ((is_outside or not self._is_workspace_in_state) and self._is_state(path))
            )
            known = self._covered[path] = not is_left_out
        return known

    def _is_state(self, path: bytes) -> bool:
        """Whether the path holds the running agent's own state, or a cache that the policy lets it write."""
        if self._own_state.match(path):
            return True
        return bool(self._others_state.match(path)) and self._rules.check(Permission.WRITE, path).permitted

    def _names(self, file: ResolvedFile) -> Iterable[bytes]:
        """The file's path and its known hard links. A file reached by an fd may have lost its path."""
        if file.stat is None or (file.handle == file.path and not (file.is_file and file.stat.st_nlink > 1)):
            return (file.path,)
        history, tracked = self._links.find(file.stat), self._inodes.get(_inode(file.stat))
        names = {file.path, *(history.origins if history else ()), *(tracked.paths if tracked else ())}
        return sorted(path for path in names if file.is_same(lstat(path)))

    def _is_foreign(self, path: bytes, found: os.stat_result | None) -> bool:
        if path not in self._paths:
            return False
        if found is None or self._paths[path] != _inode(found):
            return found is not None or self._paths[path] is not None
        tracked = self._inodes[_inode(found)]
        is_being_written = tracked.writers or _inode(found) in self.open_files
        return not is_being_written and tracked.stamp not in (None, _stamp(found))

    def _state(self, path: bytes, found: os.stat_result, effect: PathEffect, pid: int) -> SavedState | None:
        try:
            state = real_files.state_of(path, found)
        except OSError:
            return None  # Another program has just removed the symlink.
        tracked = self._inodes.get(state.inode)
        is_original = not (tracked and tracked.is_written)
        if not state.is_file or (is_original and effect is PathEffect.KEEP):
            return state
        if tracked and not is_original and not self._wants_version(tracked, state, effect, pid):
            return replace(state, modified=None)
        try:
            if not (problem := self._lack_of_room(state.size, is_original)):
                with real_files.open_file(path) as file:
                    digest, added = self._store.save(file, state.size)
                self._used += added and added + _FILE_OVERHEAD
                return replace(state, digest=digest)
        except OSError as error:
            problem = error.strerror or "it could not be read"
        if is_original:
            self._unsaved.setdefault(path, problem)
        return state if is_original else replace(state, modified=None)

    def _wants_version(self, tracked: _TrackedInode, state: SavedState, effect: PathEffect, pid: int) -> bool:
        """Whether to copy a file that the run itself has written. Only undoing a single call needs that."""
        if effect in (PathEffect.WRITE, PathEffect.WRITE_UNSEEN):
            return tracked.versions.take(state.size)
        # A program that writes a file and at once renames it or sets its mode is still in the same call.
        writer, when = tracked.last_writer
        is_same_action = writer == pid and time.monotonic() < when + _SAME_ACTION_SECONDS
        return effect is PathEffect.REMOVE or (not is_same_action and tracked.versions.take(state.size))

    def _lack_of_room(self, count: int, is_original: bool) -> str | None:
        """Originals come before the run's own versions, and the last quarter is kept for small files."""
        is_small, limit = count <= _SMALL_FILE_BYTES, self._settings.limit
        if self._used + count > limit * (1 if is_original else 0.25) * (1 if is_small else 0.75):
            return f"{size(count)} did not fit into the limit of {size(limit)} (TRACEWAKE_UNDO_LIMIT)"
        if not is_small and 2 * count > (disk := os.statvfs(self.folder)).f_bavail * disk.f_frsize:
            return f"{size(count)} would take over half of the free space in {os.fsdecode(self.folder)}"
        return None

    def _final(self, path: bytes) -> SavedPath:
        try:
            if (state := real_files.state_at(path)) is None:
                return SavedPath(path, None, self._is_foreign(path, None))
            with real_files.entry_at(path) as entry:
                is_foreign = self._is_foreign(path, os.lstat(entry))
            tracked = self._inodes.get(state.inode)
            if state.is_file and tracked and tracked.is_written and state.size <= self._settings.limit:
                state = self._with_digest(path, state)
        except OSError:
            return SavedPath(path, foreign=True)
        return SavedPath(path, state, is_foreign)

    def _other_git_state(self) -> Iterator[SavedPath]:
        """The refs that the run left alone in each repository that it changed. They show any later use."""
        changed = (path for path in self._paths if not path.endswith((b"/index", b"/index.lock")))
        for folder in set(filter(None, map(model.git_folder, changed))):
            for path in real_files.git_state_files(folder):
                if path not in self._paths and (found := lstat(path)):
                    with suppress(OSError):
                        state = self._with_digest(path, real_files.state_of(path, found))
                        is_foreign = found.st_ctime_ns > self._started and not model.is_git_index(path)
                        yield SavedPath(path, state, is_foreign)

    def _with_digest(self, path: bytes, state: SavedState) -> SavedState:
        if not model.is_git_index(path):
            return real_files.with_digest(path, state)
        # `git status` rewrites the index, so `undo` needs its content to compare what it lists.
        with real_files.open_file(path) as file:
            digest, added = self._store.save(file, state.size)
        self._used += added
        return replace(state, digest=digest)


def _inode(found: os.stat_result) -> Inode:
    return found.st_dev, found.st_ino


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    is_file = stat.S_ISREG(found.st_mode)
    return (found.st_mode, found.st_size, found.st_mtime_ns) if is_file else (found.st_mode,)
