"""What a call leaves unsaid, and the signs that it mattered. They may come anywhere later in the log."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tracewake.exchange._import.strace.model.fs_model import FileNode, FileSystemModel, NameNode
from tracewake.records._format.events import LogPosition
from tracewake.records._support.text import short

FILTERED = "the log seems to be filtered, as by strace -e"


class LocalWorkspace:
    """The workspace on this machine, which may be the one that the log is about."""

    def __init__(self, workspace: bytes, names: FileSystemModel) -> None:
        self._workspace, self._names = workspace, names

    def look(self, name: NameNode) -> os.stat_result | None:
        """None unless the log leaves this file in the workspace under this name."""
        if name.path.startswith(self._workspace + b"/") and self._names.spelt(name.path).file is name.file:
            with suppress(OSError):
                return os.lstat(name.path)
        return None

    def mode(self, name: NameNode) -> int:
        return found.st_mode if (found := self.look(name)) else 0

    def head(self, name: NameNode, size: int) -> bytes:
        """Of a file anywhere, since a virtual environment is often outside the workspace."""
        if os.path.isfile(name.path):
            with suppress(OSError), open(name.path, "rb") as file:
                return file.read(size)
        return b""

    def link(self, name: NameNode) -> bytes:
        try:
            return os.readlink(name.path)
        except OSError:
            return b""

    def has_twin(self, found: os.stat_result) -> bool:
        """As in a traced run, only a second name inside the workspace counts."""
        return found.st_nlink > 1 and self._inodes[found.st_dev, found.st_ino] > 1

    @cached_property
    def _inodes(self) -> Counter[tuple[int, int]]:
        counts: Counter[tuple[int, int]] = Counter()
        for folder, _, names in os.walk(self._workspace):
            for name in names:
                with suppress(OSError):
                    if (found := os.lstat(os.path.join(folder, name))).st_nlink > 1:
                        counts[found.st_dev, found.st_ino] += 1
        return counts


class AssumptionCheck:
    def __init__(self, workspace: bytes, names: FileSystemModel, is_here: bool) -> None:
        self.disk = LocalWorkspace(workspace, names) if is_here else None
        self._workspace, self._names = workspace, names
        self._passed: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._used: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._moved: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._flickered: dict[bytes, LogPosition] = {}

    def passed(self, name: NameNode, source: LogPosition) -> None:
        """A name that the kernel did not spell out is taken to be no symlink from before the run."""
        if not (name.file.plain or name.file.made):
            self._passed.setdefault(name.file, (name, source))

    def used(self, name: NameNode, source: LogPosition) -> None:
        """A file from before the run is taken to have had one name."""
        if not name.file.made and name.path.startswith(self._workspace + b"/"):
            self._used.setdefault(name.file, (name, source))

    def moved(self, name: NameNode, source: LogPosition) -> None:
        """What is renamed is taken to be no folder, unless all that it held is known."""
        if not (name.file.made or name.listed):
            self._moved.setdefault(name.file, (name, source))

    def saw(self, name: NameNode, exists: bool, source: LogPosition) -> None:
        """Only in the workspace, because other programs are at work elsewhere."""
        if name.exists is (not exists) and name.path.startswith(self._workspace + b"/"):
            self._flickered.setdefault(name.path, source)

    def gaps(self) -> Iterator[tuple[str, LogPosition]]:
        for names, is_doubtful, doubt in (
            (self._passed, self._is_symlink, "a symlink, and the log does not show where it led"),
            (self._used, self._is_hard_link, "a hard link, and the log does not show its other names"),
            (self._moved, self._is_folder, "a renamed folder, and the log does not show what it held"),
        ):
            for name, source in names.values():
                if is_doubtful(name):
                    yield f"{short(name.path, self._workspace)} seems to be {doubt}", source
        for path, source in self._flickered.items():
            if self._is_untouched(path):
                yield f"{FILTERED}: no call explains why {short(path, self._workspace)} came or went", source

    def _is_symlink(self, name: NameNode) -> bool:
        return not name.file.plain and (name.file.suspect or stat.S_ISLNK(self._mode(name)))

    def _is_hard_link(self, name: NameNode) -> bool:
        if name.file.linked:
            return False
        if self.disk and (found := self.disk.look(name)):
            return stat.S_ISREG(found.st_mode) and self.disk.has_twin(found)
        return name.file.has_twin

    def _is_folder(self, name: NameNode) -> bool:
        return name.file.directory or stat.S_ISDIR(self._mode(name))

    def _is_untouched(self, path: bytes) -> bool:
        """Tasks race, so a call anywhere in the log is explanation enough. So is a dead symlink."""
        files = (name.file for name in self._names.spelt(path).upwards())
        return not any(it.changed or it.moved or it.linked or it.suspect for it in files)

    def _mode(self, name: NameNode) -> int:
        return self.disk.mode(name) if self.disk else 0
