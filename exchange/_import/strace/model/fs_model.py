"""The file system, as far as the log has shown it: a tree of names, and the files behind them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import ImportBudget
from tracewake.exchange._import.strace.parse.arguments import NotInLogError

_SYSTEM_LINKS = {
    b"/dev/fd": b"/proc/self/fd",
    b"/dev/stdin": b"/proc/self/fd/0",
    b"/dev/stdout": b"/proc/self/fd/1",
    b"/dev/stderr": b"/proc/self/fd/2",
}


@dataclass(slots=True, eq=False)
class FileNode:
    origins: tuple[bytes, ...]
    """The name that it had before the run. For a file made during it, the name that it was linked from."""
    made: bool = False
    changed: bool = False
    emptied: bool = False
    linked: bool = False
    moved: bool = False
    directory: bool = False
    text: bytes | None = None
    """What it says, if it is a symlink."""
    leads_to: bytes | None = None
    """Where the kernel took this name, if that was elsewhere."""
    plain: bool = False
    """It is known not to be a symlink."""
    suspect: bool = False
    """It may well be a symlink from before the run."""
    has_twin: bool = False
    """The log shows that it has more than one name."""
    head: bytes | None = None
    """As much of its start as the log shows, if that is `#!`."""


@dataclass(slots=True, eq=False)
class NameNode:
    """Descriptors and working folders hold these, so they follow a rename and outlive a removal."""

    path: bytes
    parent: "NameNode | None"
    file: FileNode
    exists: bool | None = None
    listed: bool = False
    """An inventory has named every file that was below it at the start."""
    children: "dict[bytes, NameNode] | None" = None

    def upwards(self) -> "Iterator[NameNode]":
        """Itself and the folders above it, without the root."""
        name = self
        while name.parent:
            yield name
            name = name.parent

    def below(self) -> "Iterator[NameNode]":
        """Each folder comes before what it holds."""
        folders = [self]
        while folders:
            names = list((folders.pop().children or {}).values())
            yield from names
            folders += names


class FileSystemModel:
    def __init__(self) -> None:
        self.root = NameNode(b"/", None, FileNode((b"/",), directory=True, plain=True), exists=True)
        self._budget = ImportBudget(limits.NAMES_BYTES, "bytes for the names of files")
        for path, text in _SYSTEM_LINKS.items():
            self.spelt(path).file.text = text

    def child(self, parent: NameNode, part: bytes) -> NameNode:
        if parent.children is None:
            parent.children = {}
        if not (name := parent.children.get(part)):
            path, folder = self._path(parent, part), parent.file
            origin = path if folder.made or not folder.origins else _join(folder.origins[0], part)
            file = FileNode((path if origin == path else origin,), moved=origin != path)
            name = parent.children[part] = NameNode(
                path, parent, file, False if folder.made else None, parent.listed
            )
        return name

    def spelt(self, path: bytes) -> NameNode:
        """An absolute path that is free of symlinks."""
        name = self.root
        for part in path.split(b"/"):
            if part in (b".", b".."):
                raise NotInLogError("the log gives a path that the kernel cannot have given")
            name = self.child(name, part) if part else name
        return name

    def real(self, path: bytes) -> NameNode:
        """A path that the kernel gave."""
        name = self.spelt(path)
        for folder in name.parent.upwards() if name.parent else ():
            folder.file.plain = folder.file.directory = True
        return name

    def found(self, name: NameNode) -> None:
        name.exists = True
        for folder in name.parent.upwards() if name.parent else ():
            folder.exists = folder.file.directory = True

    def make(self, name: NameNode, *, directory: bool = False, text: bytes | None = None) -> None:
        name.file = FileNode((), True, True, True, directory=directory, text=text, plain=text is None)
        name.children = None
        self.found(name)

    def remove(self, name: NameNode) -> None:
        if name.file.made and name.file.origins == (name.path,):
            name.file.origins = ()
        self._vacate(name)
        name.exists = False

    def link(self, source: NameNode, target: NameNode) -> None:
        source.file.linked = True
        if source.file.made and not source.file.origins and source.exists:
            source.file.origins = (source.path,)
        target.file = source.file
        self.found(target)

    def rename(self, source: NameNode, target: NameNode, exchange: bool) -> list[tuple[bytes, NameNode]]:
        """Gives the former path of each name that moved with a folder."""
        if source in target.upwards() or target in source.upwards() or not (source.parent and target.parent):
            raise NotInLogError("by what the log has shown, it cannot have succeeded")
        moves = [(source, target.parent, target.path), (target, source.parent, source.path)][: 1 + exchange]
        carried = [
            (name.path, name, new + name.path[len(top.path) :])
            for top, _, new in moves
            for name in top.below()
        ]
        for _, _, path in carried:
            self._charge(path)
        if not exchange:
            self.remove(target)
            self._vacate(source)
        for name, parent, path in moves:
            name.parent = parent
            self._move(name, path)
            self._put(name)
            self.found(name)
        for _, name, path in carried:
            self._move(name, path)
        return [(old, name) for old, name, _ in carried if name.exists]

    def _move(self, name: NameNode, path: bytes) -> None:
        file = name.file
        file.moved, file.leads_to = True, None
        if file.made and file.origins == (name.path,):
            file.origins = (path,)
        name.path = path

    def _vacate(self, name: NameNode) -> None:
        self._put(NameNode(name.path, name.parent, FileNode((name.path,), changed=True), False, name.listed))

    def _put(self, name: NameNode) -> None:
        if name.parent:
            name.parent.children = name.parent.children or {}
            name.parent.children[name.path.rpartition(b"/")[2]] = name

    def _path(self, parent: NameNode, part: bytes) -> bytes:
        self._charge(path := _join(parent.path, part))
        return path

    def _charge(self, path: bytes) -> None:
        if len(path) > limits.PATH_BYTES:
            raise NotInLogError(f"a path is longer than {limits.PATH_BYTES:,} bytes")
        self._budget.take(len(path) + limits.NAME_OVERHEAD)


def _join(folder: bytes, part: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + part
