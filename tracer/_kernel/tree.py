"""Walks and copies trees of files, and never follows a symlink."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator

TreeEntry = tuple[bytes, os.stat_result]
_GONE = (FileNotFoundError, NotADirectoryError)


def listing(folder: bytes) -> list[TreeEntry]:
    with os.scandir(folder) as names:
        return sorted((entry.path, entry.stat(follow_symlinks=False)) for entry in names)


def walk(top: bytes, skip: Callable[[os.stat_result], bool] = lambda _: False) -> Iterator[TreeEntry]:
    """Everything below a folder, in a fixed order, with each folder before what it holds."""
    folders = [top]
    while folders:
        entries = [entry for entry in listing(folders.pop()) if not skip(entry[1])]
        yield from entries
        folders += [path for path, found in reversed(entries) if stat.S_ISDIR(found.st_mode)]


def glance(folder: bytes) -> tuple[list[TreeEntry], bool]:
    """What can be seen in a folder that others may close or change, and whether that is all of it."""
    entries, is_whole = [], True
    try:
        with os.scandir(folder) as names:
            for entry in names:
                try:
                    entries.append((entry.path, entry.stat(follow_symlinks=False)))
                except OSError as error:
                    is_whole &= isinstance(error, _GONE)
    except OSError as error:
        is_whole &= isinstance(error, _GONE)
    return sorted(entries), is_whole


def survey(
    top: TreeEntry, skip: Callable[[os.stat_result], bool] = lambda _: False
) -> Iterator[tuple[bytes, os.stat_result, bool]]:
    """A folder and all that `glance` finds below it. The flag is false for a folder that hides something."""
    waiting = [top]
    while waiting:
        path, found = waiting.pop()
        entries, is_whole = glance(path) if stat.S_ISDIR(found.st_mode) else ((), True)
        yield path, found, is_whole
        if entries:
            waiting += [entry for entry in reversed(entries) if not skip(entry[1])]


def copy(entries: list[TreeEntry], source: bytes, target: bytes, owner: int | None = None) -> None:
    """Copy what `walk(source)` found, with its modes, times and hard links, but no setuid bit.

    Sockets and devices are left out: a copy of one would lead nowhere.
    """
    first_names: dict[tuple[int, int], bytes] = {}
    made: list[TreeEntry] = []
    for path, found in entries:
        copied = target + path[len(source) :]
        if stat.S_ISDIR(found.st_mode):
            os.mkdir(copied, 0o700)
        elif stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(path), copied)
        elif stat.S_ISFIFO(found.st_mode):
            os.mkfifo(copied)
        elif not stat.S_ISREG(found.st_mode):
            continue
        elif (first := first_names.setdefault((found.st_dev, found.st_ino), copied)) != copied:
            os.link(first, copied)
        else:
            shutil.copyfile(path, copied, follow_symlinks=False)
        made.append((copied, found))
    # A folder comes after what it holds, which would change its time and may need its write bit.
    for path, found in reversed(made):
        if owner is not None:
            os.lchown(path, owner, owner)
        if not stat.S_ISLNK(found.st_mode):
            os.chmod(path, found.st_mode & 0o1777)
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
