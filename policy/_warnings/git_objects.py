"""Looks for files in a git object store. Uses dulwich, so no hook or configured command can run."""

import hashlib
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from dulwich.object_store import DiskObjectStore

_MAX_LIST_BYTES = 1 << 20
"""The most that is read of the index, and of each reflog."""
_OBJECT_ID = re.compile(rb"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


class GitRepository(Struct, frozen=True):
    own: Path
    """The git directory with this worktree's index and HEAD."""
    common: Path
    """The git directory with the objects. Differs from `own` for a linked worktree."""

    @classmethod
    def at(cls, top: Path) -> "GitRepository | None":
        own = top / ".git"
        try:
            if own.is_file():
                own = top / os.fsdecode(_small_file(own)).removeprefix("gitdir: ").rstrip("\r\n")
            common = (own / os.fsdecode(_small_file(own / "commondir")).rstrip("\r\n")).resolve()
            return cls(own.resolve(), common) if (common / "objects").is_dir() else None
        except (OSError, ValueError, RuntimeError):
            return None

    def stored(
        self, present: Iterable[tuple[bytes, bytes]], may_hold: Callable[[bytes], bool], most_objects: int
    ) -> Iterator[bytes]:
        """Yield the paths, relative to the worktree, of files that the object store has a version of.

        `present` holds (path, content) pairs, which are looked up by hash and so found under any name. In the
        history, only directories for which `may_hold` is true are read. A damaged store can raise anything.
        """
        from dulwich.index import read_index
        from dulwich.objects import ObjectID

        store = self.open_store()
        hashing = store.object_format
        try:
            for name, content in present:
                blob = b"blob %d\0%s" % (len(content), content)
                digest = hashlib.new(hashing.name, blob, usedforsecurity=False).hexdigest()
                if ObjectID(digest.encode()) in store:
                    yield name
            if (index := self.own / "index").is_file() and index.stat().st_size <= _MAX_LIST_BYTES:
                with index.open("rb") as file:
                    entries = read_index(file, hashing)
                    yield from (it.name for it in entries if it.name and stat.S_ISREG(it.mode))
            yield from _history(store, self.tips(), may_hold, most_objects)
        finally:
            store.close()

    def open_store(self) -> "DiskObjectStore":
        from dulwich.object_format import SHA1, SHA256
        from dulwich.object_store import DiskObjectStore

        is_sha256 = re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", _small_file(self.common / "config"))
        return DiskObjectStore(self.common / "objects", object_format=SHA256 if is_sha256 else SHA1)

    def tips(self) -> Iterator[bytes]:
        """Yield the ids in all refs, and in HEAD's and the stash's reflogs, which keep replaced commits."""
        from dulwich.refs import DiskRefsContainer

        yield from DiskRefsContainer(self.common, self.own).as_dict().values()
        for log in (self.own / "logs/HEAD", self.common / "logs/HEAD", self.common / "logs/refs/stash"):
            yield from _OBJECT_ID.findall(_small_file(log))


def _history(
    store: "DiskObjectStore", tips: Iterable[bytes], may_hold: Callable[[bytes], bool], most_objects: int
) -> Iterator[bytes]:
    """Yield the file names in history. A commit's trees precede its parents, so the limit cuts the oldest."""
    from dulwich.objects import Commit, ObjectID, Tag, Tree

    waiting = deque((tip, b"") for tip in tips)
    seen: set[tuple[bytes, bytes]] = set()
    named: set[bytes] = set()
    while waiting and len(seen) < most_objects:
        if (item := waiting.popleft()) in seen:
            continue
        seen.add(item)
        try:
            found = store[ObjectID(item[0])]
        except KeyError:
            continue  # A shallow or partial clone lacks some objects.
        if isinstance(found, Tag):
            waiting.appendleft((found.object[1], b""))
        elif isinstance(found, Commit):
            waiting.appendleft((found.tree, b""))
            waiting.extend((parent, b"") for parent in found.parents)
        elif isinstance(found, Tree):
            for entry in found.iteritems(name_order=True):
                name = item[1] + entry.path
                if stat.S_ISDIR(entry.mode) and (entry.sha, name + b"/") not in seen and may_hold(name):
                    waiting.appendleft((entry.sha, name + b"/"))
                elif stat.S_ISREG(entry.mode) and name not in named:
                    named.add(name)
                    yield name


def _small_file(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_MAX_LIST_BYTES)
