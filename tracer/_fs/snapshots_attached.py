"""Snapshots in somebody else's container, whose working directory can be huge, or can be `/`.

As in host mode, an inventory only stats each file. The first one lists directories, the shallowest first,
until it has `MAX_LISTED` entries. The rest are marked as unlisted, and their files are treated like those
outside the workspace: a file is read when a tracee is about to change it, and again at the end.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tracewake.policy._config.loader import Policy
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.policy._matching.paths import is_within
from tracewake.records._format.model import MAX_UNTRACED_CHANGES, FileState
from tracewake.tracer._fs.content_filter import ContentPriority, open_noatime
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import unread_state
from tracewake.tracer._fs.snapshots_host import HostSnapshotter
from tracewake.tracer._fs.snapshots_root import SystemSnapshotter
from tracewake.tracer._ipc.tree_transfer import MAX_NAMES
from tracewake.tracer._kernel import libc, tree
from tracewake.tracer._state.files import ResolvedFile

MAX_LISTED = 20_000
_SEARCH_SECONDS = 2.0
_VIRTUAL = (b"/proc", b"/sys", b"/dev")
_SYSTEM = tuple(map(os.fsencode, SYSTEM_FOLDERS))
_INSTALLED = re.compile(rb"/(site-packages|dist-packages|node_modules)/")
_ENGINE_FILES = (b"/etc/hostname", b"/etc/hosts", b"/etc/resolv.conf")
"""The engine touches these and /etc for a `docker cp`, so their change time tells nothing."""
_MAX_ENGINE_FILE_BYTES = 1 << 20
"""The clock that the kernel stamps files with."""


class AttachedSnapshotter(HostSnapshotter, SystemSnapshotter):
    def __init__(self, *parts: Any, policy: Policy, inspected: Sequence[bytes]) -> None:
        """`inspected` are the paths that the policy's checks on final files need. They are always listed."""
        super().__init__(*parts, policy=policy, hidden=())
        self._inspected = inspected
        self._inventoried = self._workspace + b"/", b"/tmp/"
        self._unlisted = {*_VIRTUAL, *_SYSTEM} if self._workspace == b"/" else set()
        self._listed: set[bytes] = set()
        """The directories whose entries are in the first inventory."""
        self._room = MAX_LISTED
        self._since = libc.file_clock_ns()
        self._engine_files = _read_engine_files()

    def take_first_inventory(self, tops: Iterable[bytes], record_limit: int) -> None:
        super().take_first_inventory(tops, record_limit)
        self._room = MAX_NAMES

    def reset_baseline(self, tops: Iterable[bytes], record_limit: int) -> None:
        self._inodes.forget()
        self._outside_paths.clear()
        self._since = libc.file_clock_ns()
        self._engine_files = _read_engine_files()
        for path, found, is_whole in self._entries():
            self._note_links(path, found)
            self.record(unread_state(path, found, is_whole))
        for path, found in self._denied_files():
            self._note_links(path, found)

    def before_loss(self, file: ResolvedFile) -> FileState | None:
        if not self.keeps_versions:
            return None
        is_virtual = any(is_within(file.path, top) for top in _VIRTUAL) or not file.path.startswith(b"/")
        if is_virtual and not file.path.startswith(b"/dev/shm/"):
            return None
        if file.path.rpartition(b"/")[0] not in self._listed:
            if self._is_tool_data(file.path):
                return None
            self._outside_paths.add(file.path)
        return self._state_before_loss(file) if file.is_file else None

    def find_other_changes(self) -> tuple[tuple[bytes, ...], bool]:
        """Search the container for what has changed beyond the inventories, and no tracee wrote.

        Also return whether the search was complete. The system directories are large, so they come last.
        """
        changed: list[bytes] = []
        unchanged = {path for path, _ in _read_engine_files().items() & self._engine_files.items()}
        waiting, deadline = deque([b"/"]), time.monotonic() + _SEARCH_SECONDS
        while waiting and time.monotonic() < deadline and len(changed) < MAX_UNTRACED_CHANGES:
            folder = waiting.pop()
            for path, found in tree.try_listing(folder)[0]:
                if path in _VIRTUAL:
                    continue
                is_folder = stat.S_ISDIR(found.st_mode)
                if is_folder:
                    (waiting.appendleft if path in _SYSTEM else waiting.append)(path)
                is_inventoried = (path if is_folder else folder) in self._listed
                is_changed = found.st_ctime_ns > self._since and path not in unchanged
                if is_changed and not (is_inventoried or self._inodes.find(found)):
                    changed.append(path)
        return tuple(sorted(changed)[:MAX_UNTRACED_CHANGES]), not waiting

    def _state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        """Keep only hashes of the packages that a grader installs. They would be most of each record."""
        is_graders = self.hides_unreadable and _INSTALLED.search(file.path) and not self._is_judged(file.path)
        return super()._state(file, ContentPriority.UNWANTED if is_graders else priority)

    def _is_tool_data(self, path: bytes) -> bool:
        return path.startswith(self._home + b"/.cache/") or b"/__pycache__/" in path

    def _entries(self) -> Iterator[tuple[bytes, os.stat_result, bool]]:
        top = lstat(self._workspace)
        waiting = deque([(self._workspace, top)] if top else ())
        entries: list[tuple[bytes, os.stat_result, bool]] = []
        while waiting:
            path, found = waiting.popleft()
            is_whole = True
            if stat.S_ISDIR(found.st_mode):
                is_whole = self._may_list(path, len(entries) + len(waiting))
                if is_whole:
                    inside, is_whole = tree.try_listing(path)
                    waiting += inside
            entries.append((path, found, is_whole))
        return iter(sorted(entries, key=lambda entry: entry[0].split(b"/")))

    def _may_list(self, folder: bytes, count: int) -> bool:
        """Decide whether to list a directory. What the first inventory left out stays left out."""
        if folder not in self._listed:
            is_needed = any(is_within(folder, it) or is_within(it, folder) for it in self._inspected)
            if folder in _VIRTUAL or (not is_needed and (folder in self._unlisted or count > self._room)):
                self._unlisted.add(folder)
                return False
            self._listed.add(folder)
        return True


def _read_engine_files() -> dict[bytes, tuple[object, ...]]:
    """Return the mode, the owner and the content of each. The modification time stands for /etc's entries."""
    states: dict[bytes, tuple[object, ...]] = {}
    if found := lstat(b"/etc"):
        states[b"/etc"] = found.st_mode, found.st_uid, found.st_gid, found.st_mtime_ns
    for path in _ENGINE_FILES:
        found = lstat(path)
        if found and stat.S_ISREG(found.st_mode) and found.st_size <= _MAX_ENGINE_FILE_BYTES:
            with suppress(OSError), open(path, "rb", opener=open_noatime) as file:
                states[path] = found.st_mode, found.st_uid, found.st_gid, file.read(found.st_size)
    return states
