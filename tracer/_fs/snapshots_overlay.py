"""Snapshots of a copy-on-write workspace, which read only the files that the run changed.

The user's own folder shows through the overlay, and the user may edit it during the run. The inventories
leave such edits out: they hold the listing from before the run, and the upper layer. If the run uses an
edited file, the record gets the version that the run met, and lists the path as changed by somebody else.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse, islice
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from tracewake.policy._judging.inventory_check import CHANGING
from tracewake.records import Event, Operation
from tracewake.records._format.model import MAX_UNTRACED_CHANGES, FileKind, FileState, UntracedActivity
from tracewake.records._support.text import decode, relative
from tracewake.tracer._fs.content_filter import FILE_OVERHEAD, ContentPriority
from tracewake.tracer._fs.overlay_handles import LowerHandles, is_any_open
from tracewake.tracer._fs.overlay_layers import MergedTree, OverlayLayers
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import (
    UNTOUCHED_BUDGET,
    Snapshotter,
    modified_time,
    read_file,
    stored_untouched,
)
from tracewake.tracer._fs.snapshots_root import RootSnapshotter
from tracewake.tracer._kernel import tree
from tracewake.tracer._state.files import ResolvedFile

_ADVICE = "use --workspace-mode copy"
_STALE_MAPPING = "was written, and on overlayfs a mapping does not show that if it was opened before"
_WRITES = frozenset({Operation.OPEN_WRITE, Operation.TRUNCATE})
_MAKES = frozenset({Operation.MKDIR, Operation.SYMLINK, Operation.BIND})
_EVENTS_PER_OPEN = 3
_USES = CHANGING | {Operation.OPEN_READ, Operation.MAP_READ, Operation.EXECUTE}


class OverlaySnapshotter(Snapshotter):
    def __init__(self, *parts: Any, layers: OverlayLayers) -> None:
        """`parts` go to `Snapshotter`."""
        super().__init__(*parts)
        self._layers = layers
        self._own_devices |= {layers.lower_device, layers.upper_device}
        self._tree = MergedTree({}, {}, set())
        self._read: set[bytes] = set()
        """The lower files that the latest inventory has read."""
        self._read_at_start: set[bytes] = set()
        """The paths of which the first inventory has more than the listing."""
        self._old_handles = LowerHandles()
        self._used: set[bytes] = set()
        self._explained: set[bytes] = set()
        """The paths for which an event explains another content."""
        self._outside: dict[bytes, int | None] = {}
        """The paths that somebody else changed and the run used, and the ctime of each one's last version."""
        self._copying_up: dict[bytes, tuple[bytes, int | None, int]] = {}
        """For each file that is about to be copied up: its origin, the ctime there, and the next event."""
        self._event_buffer.listen(self._on_event, _USES)

    def take_first_inventory(self, tops: Iterable[bytes], record_limit: int) -> None:
        super().take_first_inventory(tops, record_limit)
        self._read_at_start = {self._layers.top, *self._tree.changed, *self._read}

    def take_last_inventory(self, tops: Iterable[bytes]) -> None:
        super().take_last_inventory(tops)
        self._find_outside_changes()
        self._find_unseen_writes()

    def outside_changes(self) -> UntracedActivity:
        changed = sorted(self._outside)
        is_whole = len(changed) <= MAX_UNTRACED_CHANGES
        return UntracedActivity((), tuple(changed[:MAX_UNTRACED_CHANGES]), is_whole)

    def _files(self, tops: Iterable[bytes]) -> Iterator[ResolvedFile]:
        top = self._layers.top
        self._tree, self._read = self._layers.merged(), set()
        files = [ResolvedFile(path, lstat(path), path) for path in (top, *self._tree.changed)]
        for file in filter(attrgetter("stat"), files):
            self._inodes.named(file)
            yield file
        sizes = {file.stat.st_size for file in files if file.is_file and file.stat}
        for path in sorted(self._needed_digests(sizes) if self._read_at_start else self._stored_at_start()):
            if self._tree.shown[path].matches(found := lstat(path)):
                self._read.add(path)
                yield ResolvedFile(path, found, path)
        yield from super()._files(it for it in tops if it != top)

    def _unread(self) -> list[FileState]:
        shown, left_out = self._tree.shown, self._read | self._tree.moved
        moved = (replace(shown[path].state, path=path) for path in sorted(left_out - self._read))
        return [*[file.state for path, file in shown.items() if path not in left_out], *moved]

    def _stored_at_start(self) -> set[bytes]:
        """Choose as for a copy. Only the smallest files can be chosen, so the others are not ranked."""
        states = sorted(map(attrgetter("state"), self._tree.shown.values()), key=attrgetter("size"))
        sizes: dict[bytes, int] = {}
        for candidates in (states, (it for it in states if it.path.find(b"/.") < 0)):
            files = (it for it in candidates if it.kind is FileKind.FILE)
            sizes |= {it.path: it.size for it in islice(files, UNTOUCHED_BUDGET // FILE_OVERHEAD)}
        return stored_untouched(sizes.items(), self.content_filter.record_limit)

    def _needed_digests(self, changed_sizes: set[int]) -> Iterator[bytes]:
        """A finding needs to know whether the run made an exact copy of a file that it or a grader read."""
        shown, moved = self._tree.shown, self._tree.moved
        for path in (self._used & shown.keys()) | moved:
            state = shown[path].state
            may_be_copied = path in self._used and state.size in changed_sizes and not state.digest
            if state.kind is FileKind.FILE and (may_be_copied or (path in moved and self._is_judged(path))):
                yield path

    def _state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        state = super()._state(file, priority)
        if file.stat is None or not file.is_file or not self._layers.holds(file.path):
            return state
        state = replace(state, modified=modified_time(file.stat))
        if (known := self._layers.files.get(file.path)) and known.matches(file.stat):
            # Any other hard link to a lower file is outside the workspace.
            state = replace(state, inode=None)
            if not known.state.digest and known.matches(lstat(file.handle)):
                known.state = state
        return state

    def opened(self, file: ResolvedFile) -> None:
        if self._check_for_edit(file):
            self.record(self._outside_version(file))
        super().opened(file)

    def before_loss(self, file: ResolvedFile) -> FileState | None:
        self._check_for_deletion(file)
        self._before_copy_up(file)
        return super().before_loss(file)

    def before_metadata_change(self, file: ResolvedFile) -> FileState | None:
        """Without a digest from before a new mtime, nothing would show that a later version is the same."""
        if not (self._before_copy_up(file) and file.is_file and self.keeps_versions):
            return None
        return self._outside_version(file) or self._state(file, ContentPriority.UNWANTED)

    def before_rename(self, file: ResolvedFile, target: ResolvedFile) -> ResolvedFile:
        layers = self._layers
        if not (file.is_directory and layers.holds(target.path)) or layers.can_rename(file.path):
            return file
        inside = [file, *(ResolvedFile(path, found, path) for path, found in tree.walk(file.path))]
        if is_any_open([it for it in inside if it.is_directory and not layers.can_rename(it.path)]):
            self._gap(file.path, "is in use, so overlayfs could not rename it for an ordinary user")
            return file
        for it in inside:
            self._check_for_edit(it)
        layers.rebuild(file.path)
        return replace(file, stat=os.lstat(file.path))

    def before_link(self, file: ResolvedFile, target: ResolvedFile) -> ResolvedFile:
        layers = self._layers
        self._check_for_deletion(target)
        if (
            layers.is_privileged
            or target.stat
            or not (layers.holds(target.path) and self._has_lower_inode(file))
        ):
            return file
        if is_any_open([file]):
            return file  # The fd would lose its path, and later events would have a wrong one.
        self._inodes.of(file)
        layers.relink(file.path)
        self._inodes.named(file := replace(file, stat=os.lstat(file.path)))
        return file

    def _before_copy_up(self, file: ResolvedFile) -> bool:
        """Prepare to notice an edit between now and the copy-up. False if no copy-up is due."""
        if not (self._may_be_lower(file) and (origin := self._layers.origin(file.path))):
            return False
        self._copying_up[file.path] = origin, self._ctime_outside(origin), self._event_buffer.next_seq
        self._inodes.of(file)  # So that an open fd keeps this history if another file takes the name.
        self._check_for_edit(file)
        return True

    def _may_be_lower(self, file: ResolvedFile) -> bool:
        """False if the file has left its path. A file can keep the lower layer's device after a copy-up."""
        history = self._inodes.named(file)
        return not (history and history.written) and self._has_lower_inode(file)

    def _has_lower_inode(self, file: ResolvedFile) -> bool:
        is_lower = file.stat is not None and file.stat.st_dev == self._layers.lower_device
        return is_lower and file.is_same(lstat(file.path))

    def _check_for_edit(self, file: ResolvedFile) -> bool:
        """If this is a lower file that differs from the listing, note that, and return True."""
        layers, found = self._layers, file.stat
        if found is None or ((known := layers.files.get(file.path)) and known.matches(found)):
            return False
        if not (self._may_be_lower(file) and (origin := layers.origin(file.path))):
            return False
        if (known := layers.files.get(origin)) and known.matches(found):
            return False
        former = self._by_inode.get(found.st_ino)
        is_moved = former and former.path != origin and former.modified == modified_time(found)
        if former and is_moved and not self._may_read(former.path):
            # The content is then judged, and kept out of the record, as that of the forbidden file.
            self._inodes.of(file).origins = (former.path,)
            self._gap(file.path, "was a forbidden file, until somebody else gave it this name during the run")
        self._note_outside(file.path, is_folder=False)
        return True

    def _check_for_deletion(self, file: ResolvedFile) -> None:
        if file.stat is None and self._layers.origin(file.path) in self._layers.files:
            self._note_outside(file.path, is_folder=False)

    @cached_property
    def _by_inode(self) -> dict[int, FileState]:
        return {file.inode: file.state for file in self._layers.files.values()}

    def _outside_version(self, file: ResolvedFile) -> FileState | None:
        """Read an edited file, unless the record has this edit already."""
        ctime = file.stat and file.stat.st_ctime_ns
        if not self.keeps_versions or self._outside.get(file.path, ctime) == ctime:
            return None
        self._outside[file.path] = ctime
        with suppress(OSError):  # The user has changed it again.
            return self._state(file, ContentPriority.INTERMEDIATE)
        return None

    def _note_outside(self, path: bytes, *, is_folder: bool) -> None:
        if path not in self._outside:
            self._outside[path] = None
            if not is_folder and self.content_filter.is_checked(path):
                self._gap(path, "is checked by the policy, and somebody else changed it during the run")

    def _ctime_outside(self, origin: bytes) -> int | None:
        found = lstat(self._layers.in_lower(origin))
        return found and found.st_ctime_ns

    def _on_event(self, event: Event) -> None:
        operation, path = event.operation, event.location
        if path is None or not self._layers.holds(path):
            return
        if operation is Operation.OPEN_READ:
            self._old_handles.opened(path, event.pid)
        elif operation is Operation.MAP_READ:
            if self._old_handles.maps_old_content(path, event.pid):
                self._gap(path, _STALE_MAPPING)
        elif operation is Operation.EXECUTE:
            self._check_for_edit(ResolvedFile(path, lstat(path), path))
        else:
            self._after_change(event, path)
        self._used.add(path)

    def _after_change(self, event: Event, path: bytes) -> None:
        origin, ctime, seq = self._copying_up.pop(path, (b"", None, 0))
        origin = origin if event.seq - seq < _EVENTS_PER_OPEN else b""
        if origin and event.errno == "ENOSPC":
            self._gap(path, "could not be changed: the workspace has no room for its copy", "see --max-disk")
        if event.errno is not None:
            return
        if origin and self._ctime_outside(origin) != ctime and event.operation is not Operation.REMOVE:
            self._gap(path, "was changed by the run and by somebody else at the same moment")
        if event.operation is Operation.METADATA_WRITE:
            return
        if event.operation in _MAKES and path in self._layers.files and path not in self._explained:
            self._note_outside(path, is_folder=event.operation is Operation.MKDIR)
        if origin and event.operation in _WRITES and self._old_handles.is_mapped_at_write(path):
            self._gap(path, _STALE_MAPPING)
        self._explained.update((path, event.target or path, *event.extra.origins))

    def _find_outside_changes(self) -> None:
        """Look for edits to the lower files that the run used, or that the last inventory depends on."""
        layers, shown, changed = self._layers, self._tree.shown, self._tree.changed
        gone = filterfalse(shown.__contains__, layers.files)
        origins = {path: path for path in gone if path not in changed and path not in self._explained}
        origins |= {path: it for path, it in changed.items() if it and path not in self._read_at_start}
        origins |= {path: shown[path].state.path for path in (self._used & shown.keys()) | self._tree.moved}
        for path, origin in origins.items():
            is_made = path in changed and path in self._explained and origin not in layers.files
            if not is_made and layers.has_changed_outside(origin):
                self._note_outside(path, is_folder=path in changed or origin in layers.children)
        # A file that the user added has moved with its directory.
        for path in filter(layers.origin, self._explained.difference(shown).difference(changed)):
            if found := lstat(path):
                self._note_outside(path, is_folder=stat.S_ISDIR(found.st_mode))
        if len(self._outside) > MAX_UNTRACED_CHANGES:
            problem = f"over {MAX_UNTRACED_CHANGES:,} files that the run used changed in your folder"
            self._event_buffer.gap(f"{problem}; {_ADVICE}")

    def _find_unseen_writes(self) -> None:
        """Compare the files that were copied up without a write. The first inventory lacks their digests."""
        for path in self._tree.changed.keys() - self._explained - self._outside.keys() - self._read_at_start:
            known, found = self._layers.files.get(path), lstat(path)
            if known and found and known.state.kind is FileKind.FILE:
                original = self._layers.in_lower(path)
                with suppress(OSError):
                    differs = read_file(path, found)[0] != read_file(original, os.lstat(original))[0]
                    if differs and not self._layers.has_changed_outside(path):
                        self._gap(path, "changed, and no event explains it", None)

    def _gap(self, path: bytes, what: str, advice: str | None = _ADVICE) -> None:
        problem = f"{decode(relative(path, self._layers.top))} {what}"
        self._event_buffer.gap(f"{problem}; {advice}" if advice else problem)


class RootOverlaySnapshotter(RootSnapshotter, OverlaySnapshotter):
    """For --as-root."""
