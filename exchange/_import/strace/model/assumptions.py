"""Assumptions made where a log is silent. One that later lines or the disk contradict becomes a gap."""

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
    """Reads the workspace on this machine, which may be the one that the log was recorded in."""

    def __init__(self, workspace: bytes, names: FileSystemModel) -> None:
        self._workspace, self._names = workspace, names

    def lstat(self, name: NameNode) -> os.stat_result | None:
        """Return the file's lstat, or None unless it is in the workspace and still has this name."""
        if name.path.startswith(self._workspace + b"/") and self._names.lookup(name.path).file is name.file:
            with suppress(OSError):
                return os.lstat(name.path)
        return None

    def head(self, name: NameNode, size: int) -> bytes:
        """Return a file's first bytes. It may be outside the workspace, as a virtual environment often is."""
        if os.path.isfile(name.path):
            with suppress(OSError), open(name.path, "rb") as file:
                return file.read(size)
        return b""

    def link(self, name: NameNode) -> bytes:
        try:
            return os.readlink(name.path)
        except OSError:
            return b""

    def has_other_name(self, found: os.stat_result) -> bool:
        """Whether the file has a second name inside the workspace. The tracer ignores other names too."""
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
    def __init__(self, workspace: bytes, names: FileSystemModel, is_local: bool) -> None:
        self.disk = LocalWorkspace(workspace, names) if is_local else None
        self._workspace, self._names = workspace, names
        self._passed: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._used: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._moved: dict[FileNode, tuple[NameNode, LogPosition]] = {}
        self._unexplained: dict[bytes, LogPosition] = {}

    def assume_no_symlink(self, name: NameNode, source: LogPosition) -> None:
        """Assume that a path component is not a symlink from before the run."""
        if not (name.file.not_symlink or name.file.made):
            self._passed.setdefault(name.file, (name, source))

    def assume_one_name(self, name: NameNode, source: LogPosition) -> None:
        """Assume that a workspace file from before the run has no other hard link."""
        if not name.file.made and name.path.startswith(self._workspace + b"/"):
            self._used.setdefault(name.file, (name, source))

    def assume_no_directory(self, name: NameNode, source: LogPosition) -> None:
        """Assume that a renamed file is not a directory, unless all of its entries are known."""
        if not (name.file.made or name.listed):
            self._moved.setdefault(name.file, (name, source))

    def note_existence(self, name: NameNode, exists: bool, source: LogPosition) -> None:
        """Note a workspace file that appears or vanishes unexplained. Elsewhere, other programs do that."""
        if name.exists is (not exists) and name.path.startswith(self._workspace + b"/"):
            self._unexplained.setdefault(name.path, source)

    def gaps(self) -> Iterator[tuple[str, LogPosition]]:
        for names, is_doubtful, doubt in (
            (self._passed, self._is_symlink, "a symlink, and the log does not show where it led"),
            (self._used, self._is_hard_link, "a hard link, and the log does not show its other names"),
            (self._moved, self._is_folder, "a renamed folder, and the log does not show what it held"),
        ):
            for name, source in names.values():
                if is_doubtful(name):
                    yield f"{short(name.path, self._workspace)} seems to be {doubt}", source
        for path, source in self._unexplained.items():
            if self._is_untouched(path):
                yield f"{FILTERED}: no call explains why {short(path, self._workspace)} came or went", source

    def _is_symlink(self, name: NameNode) -> bool:
        return not name.file.not_symlink and (name.file.maybe_symlink or stat.S_ISLNK(self._mode(name)))

    def _is_hard_link(self, name: NameNode) -> bool:
        if name.file.linked:
            return False
        if self.disk and (found := self.disk.lstat(name)):
            return stat.S_ISREG(found.st_mode) and self.disk.has_other_name(found)
        return name.file.has_other_name

    def _is_folder(self, name: NameNode) -> bool:
        return name.file.directory or stat.S_ISDIR(self._mode(name))

    def _is_untouched(self, path: bytes) -> bool:
        """Whether no syscall anywhere in the log (tasks race) and no dangling symlink explains a change."""
        files = (name.file for name in self._names.lookup(path).upwards())
        return not any(it.changed or it.moved or it.linked or it.maybe_symlink for it in files)

    def _mode(self, name: NameNode) -> int:
        return found.st_mode if self.disk and (found := self.disk.lstat(name)) else 0
