"""Walks and copies directory trees without following symlinks."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator

TreeEntry = tuple[bytes, os.stat_result]
_GONE = (FileNotFoundError, NotADirectoryError)


def listing(directory: bytes) -> list[TreeEntry]:
    with os.scandir(directory) as names:
        return sorted((entry.path, entry.stat(follow_symlinks=False)) for entry in names)


def named_listing(directory: bytes) -> list[tuple[bytes, os.stat_result]]:
    """Like `listing`, with names and not paths. It is faster, since the kernel walks no path for each."""
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [(name, os.lstat(name, dir_fd=fd)) for name in sorted(os.listdir(directory))]
    finally:
        os.close(fd)


def walk(top: bytes, skip: Callable[[os.stat_result], bool] = lambda _: False) -> Iterator[TreeEntry]:
    """Yield everything below a directory, in a fixed order, with each directory before its contents."""
    directories = [top]
    while directories:
        entries = [entry for entry in listing(directories.pop()) if not skip(entry[1])]
        yield from entries
        directories += [path for path, found in reversed(entries) if stat.S_ISDIR(found.st_mode)]


def try_listing(directory: bytes) -> tuple[list[TreeEntry], bool]:
    """List a directory that may change or be unreadable. Also return whether the list is complete."""
    entries, is_whole = [], True
    try:
        with os.scandir(directory) as names:
            for entry in names:
                try:
                    entries.append((entry.path, entry.stat(follow_symlinks=False)))
                except OSError as error:
                    is_whole &= isinstance(error, _GONE)
    except OSError as error:
        is_whole &= isinstance(error, _GONE)
    return sorted(entries), is_whole


def try_walk(
    top: TreeEntry, skip: Callable[[os.stat_result], bool] = lambda _: False
) -> Iterator[tuple[bytes, os.stat_result, bool]]:
    """Like `walk`, but includes `top` and ignores errors. Each flag is from `try_listing`."""
    waiting = [top]
    while waiting:
        path, found = waiting.pop()
        entries, is_whole = try_listing(path) if stat.S_ISDIR(found.st_mode) else ((), True)
        yield path, found, is_whole
        if entries:
            waiting += [entry for entry in reversed(entries) if not skip(entry[1])]


def copy(entries: list[TreeEntry], source: bytes, target: bytes, owner: int | None = None) -> None:
    """Copy the entries of `walk(source)` with their modes, times and hard links, but no setuid bit.

    Sockets and devices are skipped: a copy would not be connected to anything.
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
    # Set a directory's attributes last: filling it changes its mtime and needs its write permission.
    for path, found in reversed(made):
        if owner is not None:
            os.lchown(path, owner, owner)
        if not stat.S_ISLNK(found.st_mode):
            os.chmod(path, found.st_mode & 0o1777)
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
