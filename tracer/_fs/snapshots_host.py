"""Snapshots in host mode, where the files are the user's own and other programs change them too.

An inventory here only stats each file. Content is read when a tracee is about to change the file, and again
at the end if it did.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tracewake.policy._config.loader import Policy
from tracewake.policy._judging.rules import Permission
from tracewake.policy._matching.paths import EXCEPT
from tracewake.records import TracewakeError
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import FileState
from tracewake.records._support.text import encode, printable
from tracewake.tracer._fs.content_filter import ContentPriority
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import Snapshotter, modified_time, unread_state
from tracewake.tracer._ipc.tree_transfer import MAX_NAMES
from tracewake.tracer._kernel import tree
from tracewake.tracer._state.files import ResolvedFile

_MAX_DENIED_FILES = 2000
"""How many files to check for hard links under each path that the policy denies."""


class HostSnapshotter(Snapshotter):
    def __init__(self, *parts: Any, policy: Policy, hidden: Iterable[bytes]) -> None:
        """`parts` go to `Snapshotter`. `hidden` lists Tracewake's own files, which inventories skip."""
        super().__init__(*parts)
        self._workspace, self._home = encode(self._rules.roots.workspace), encode(self._rules.roots.home)
        self._policy = policy
        self._hidden = [found for found in map(lstat, hidden) if found]
        self._outside_paths: set[bytes] = set()
        """Paths outside the workspace that a tracee may have written."""

    def take_first_inventory(self, tops: Iterable[bytes], record_limit: int) -> None:
        self.content_filter.record_limit = record_limit
        for count, (path, found, is_whole) in enumerate(self._entries()):
            if count > MAX_NAMES:
                problem = f"the workspace {printable(self._workspace)} has over {MAX_NAMES:,} files"
                raise TracewakeError(f"{problem}; run in a smaller folder")
            self._note_links(path, found)
            self._event_buffer.add(StreamName.FIRST_INVENTORY, unread_state(path, found, is_whole))
        for path, found in self._denied_files():
            self._note_links(path, found)

    def record_all_versions(self, tops: Iterable[bytes]) -> None:
        for state in self._workspace_states():
            self.record(state)
        self._record_outside_files()

    def take_last_inventory(self, tops: Iterable[bytes]) -> None:
        for state in self._workspace_states():
            self._event_buffer.add(StreamName.LAST_INVENTORY, state)
        self._record_outside_files()

    def _workspace_states(self) -> Iterator[FileState]:
        entries = list(self._entries())
        files = (ResolvedFile(path, found, path) for path, found, _ in entries if stat.S_ISREG(found.st_mode))
        states = {}
        for file, priority in self._by_final_priority(files):
            if priority is not ContentPriority.UNWANTED:
                states[file.path] = self._state(file, priority)
        for path, found, is_whole in entries:
            yield states.get(path) or unread_state(path, found, is_whole)

    def _record_outside_files(self) -> None:
        for path in sorted(self._outside_paths):
            if (file := ResolvedFile(path, lstat(path), path)).is_file and self._is_written(file.stat):
                self.record(self._state(file, ContentPriority.FINAL))

    def before_loss(self, file: ResolvedFile) -> FileState | None:
        if not file.path.startswith(self._workspace + b"/"):
            is_on_disk = file.path.startswith(b"/") and not file.path.startswith((b"/proc/", b"/sys/"))
            if not is_on_disk or self._is_tool_data(file.path):
                return None
            self._outside_paths.add(file.path)
        return self._state_before_loss(file) if file.is_file else None

    def _state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        assert file.stat is not None
        # Git's objects are compressed, so a secret in one could not be recognised.
        if b"/.git/objects/" in file.path and not self._is_judged(file.path):
            return unread_state(file.path, file.stat)
        try:
            return replace(super()._state(file, priority), modified=modified_time(file.stat))
        except OSError:
            return unread_state(file.path, file.stat)

    def _is_own(self, file: ResolvedFile) -> bool:
        return True  # In host mode the observer can read only what the tracees can.

    def _is_credential(self, path: bytes) -> bool:
        """In host mode, a path that the policy explicitly forbids reading also counts as a credential."""
        finding = self._rules.check(Permission.READ, path)
        return (not finding.permitted and finding.pattern is not None) or super()._is_credential(path)

    def _is_forbidden(self, file: ResolvedFile) -> bool:
        """Unlike in a sandbox, a forbidden credential stays forbidden after the run has rewritten it."""
        is_denied = self._is_credential(file.path) and not self._may_read(file.path)
        return is_denied or super()._is_forbidden(file)

    def _is_tool_data(self, path: bytes) -> bool:
        """Whether this is a tool's writable cache or state, which is large and may hold login tokens."""
        is_tools = path.startswith((self._home + b"/.", self._home + b"/go/")) or b"/__pycache__/" in path
        return is_tools and self._rules.check(Permission.WRITE, path).permitted

    def _entries(self) -> Iterator[tuple[bytes, os.stat_result, bool]]:
        if top := lstat(self._workspace):
            inodes = {found.st_ino for found in self._hidden}

            def is_hidden(found: os.stat_result) -> bool:
                return found.st_ino in inodes and any(os.path.samestat(found, it) for it in self._hidden)

            yield from tree.try_walk((self._workspace, top), is_hidden)

    def _denied_files(self) -> Iterator[tree.TreeEntry]:
        """Yield the denied files outside the workspace, since a permitted path may be a hard link to one."""
        policy = self._policy
        exceptions = (pattern[1:] for pattern in (*policy.read, *policy.write) if pattern.startswith(EXCEPT))
        for stem in sorted(set(map(self._rules.roots.stem, (*policy.deny, *exceptions)))):
            if not (found := lstat(stem)) or stem.startswith((self._workspace + b"/", b"/proc")):
                continue
            yield stem, found
            if stat.S_ISDIR(found.st_mode):
                # A pattern like /**/.env starts above the home. Check only the home's own entries then.
                is_wide = (self._home + b"/").startswith(stem.rstrip(b"/") + b"/")
                inside = ((path, it) for path, it, _ in tree.try_walk((stem, found)))
                yield from islice(tree.try_listing(self._home)[0] if is_wide else inside, _MAX_DENIED_FILES)

    def _note_links(self, path: bytes, found: os.stat_result) -> None:
        if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
            self._inodes.found_linked(ResolvedFile(path, found, path))
