"""Snapshots with --as-root. The system is too large for an inventory, so only its changed files are read:
when a tracee is about to change one, and again at the end.
"""

import os
import stat
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._matching.paths import PathPatterns
from tracewake.records import TracewakeError
from tracewake.records._format.model import ContentStatus, FileKind, FileState
from tracewake.records._support.text import printable
from tracewake.tracer._fs.content_filter import ContentPriority
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import Snapshotter
from tracewake.tracer._fs.system_changes import SystemChanges
from tracewake.tracer._state.files import ResolvedFile

MAX_SYSTEM_FILE_BYTES = 1 << 20
"""A larger file outside the inventories is only hashed, or each installed package would be stored whole."""


class SystemSnapshotter(Snapshotter):
    """Stores no content of the system's credentials, or of its large files."""

    def __init__(self, *parts: Any, **more: Any) -> None:
        super().__init__(*parts, **more)
        self._inventoried: tuple[bytes, ...] = ()
        """The prefixes of the paths that are not the system's."""
        private = (it for it in RuntimeBaseline().exclude if not it.startswith("/etc/sudoers"))
        self._credentials = PathPatterns(private, self._rules.roots)

    def _state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        if file.stat is None or not file.is_file or file.path.startswith(self._inventoried):
            return super()._state(file, priority)
        withheld = None
        if any(map(self._credentials.match, self._names(file))):
            withheld = ContentStatus.SECRET
        elif file.stat.st_size > MAX_SYSTEM_FILE_BYTES and not self._is_judged(file.path):
            withheld = ContentStatus.TOO_LARGE
        try:
            state = super()._state(file, ContentPriority.UNWANTED if withheld else priority)
        except PermissionError:
            mode = stat.S_IMODE(file.stat.st_mode)
            return FileState(file.path, FileKind.FILE, mode, file.stat.st_size, keeping=ContentStatus.UNREAD)
        is_unstored = state.keeping is ContentStatus.OVER_BUDGET
        return replace(state, keeping=withheld) if withheld and is_unstored else state


class RootSnapshotter(SystemSnapshotter):
    def __init__(self, *parts: Any, system: SystemChanges, **more: Any) -> None:
        """`parts` and `more` go to the base classes."""
        super().__init__(*parts, **more)
        self._system = system
        self._tops: dict[bytes, os.stat_result] = {}

    def take_first_inventory(self, tops: Iterable[bytes], record_limit: int) -> None:
        self._tops = {top: os.lstat(top) for top in tops}
        self._inventoried = tuple(top + b"/" for top in self._tops)
        super().take_first_inventory(self._tops, record_limit)

    def reset_baseline(self, tops: Iterable[bytes], record_limit: int) -> None:
        self._system.paths.clear()
        super().reset_baseline(self._unmoved(tops), record_limit)

    def record_all_versions(self, tops: Iterable[bytes]) -> None:
        super().record_all_versions(self._unmoved(tops))
        self._record_system_files()

    def take_last_inventory(self, tops: Iterable[bytes]) -> None:
        super().take_last_inventory(self._unmoved(tops))
        self._record_system_files()

    def _unmoved(self, tops: Iterable[bytes]) -> list[bytes]:
        """Root can rename a parent of the workspace, and make the old path lead to other files."""
        for top, first in self._tops.items():
            if not ResolvedFile(top, first, top).is_same(lstat(top)):
                raise TracewakeError(f"the command moved {printable(top)}, so its files cannot be checked")
        return list(tops)

    def _record_system_files(self) -> None:
        for path in sorted(self._system.paths):
            file = ResolvedFile(path, lstat(path), path)
            is_system = file.stat and not file.is_directory and not path.startswith(self._inventoried)
            # A directory on the way may have become a symlink, and the path would then name another file.
            if (
                is_system
                and os.path.realpath(folder := os.path.dirname(path)) == folder
                and self._is_own(file)
            ):
                self._record_now(file, ContentPriority.FINAL)

    def _is_own(self, file: ResolvedFile) -> bool:
        """A read-only mount shows the caller's files, which the observer can read and tracees may not."""
        if super()._is_own(file):
            return True
        if file.stat is None or not file.path.startswith(b"/") or file.path.startswith((b"/proc/", b"/sys/")):
            return False
        try:
            # statvfs follows a symlink, and only the link itself would be read.
            place = os.path.dirname(file.handle) if stat.S_ISLNK(file.stat.st_mode) else file.handle
            return not os.statvfs(place).f_flag & os.ST_RDONLY
        except OSError:
            return False
