"""The file system, as far as the log has shown it: a tree of names, and the files behind them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import Budget
from tracewake.exchange._import.strace.parse.arguments import Unshown

_SYSTEM_LINKS = {
    b"/dev/fd": b"/proc/self/fd",
    b"/dev/stdin": b"/proc/self/fd/0",
    b"/dev/stdout": b"/proc/self/fd/1",
    b"/dev/stderr": b"/proc/self/fd/2",
}


@dataclass(slots=True, eq=False)
class File:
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
class Name:
    """Descriptors and working folders hold these, so they follow a rename and outlive a removal."""

    path: bytes
    parent: "Name | None"
    file: File
    exists: bool | None = None
    listed: bool = False
    """An inventory has named every file that was below it at the start."""
    children: "dict[bytes, Name] | None" = None

    def upwards(self) -> "Iterator[Name]":
        """Itself and the folders above it, without the root."""
        name = self
        while name.parent:
            yield name
            name = name.parent

    def below(self) -> "Iterator[Name]":
        """Each folder comes before what it holds."""
        folders = [self]
        while folders:
            names = list((folders.pop().children or {}).values())
            yield from names
            folders += names


class Names:
    def __init__(self) -> None:
        self.root = Name(b"/", None, File((b"/",), directory=True, plain=True), exists=True)
        self._budget = Budget(limits.NAMES_BYTES, "bytes for the names of files")
        for path, text in _SYSTEM_LINKS.items():
            self.spelt(path).file.text = text

    def child(self, parent: Name, part: bytes) -> Name:
        if parent.children is None:
            parent.children = {}
        if not (name := parent.children.get(part)):
            path, folder = self._path(parent, part), parent.file
            origin = path if folder.made or not folder.origins else _join(folder.origins[0], part)
            file = File((path if origin == path else origin,), moved=origin != path)
            name = parent.children[part] = Name(
                path, parent, file, False if folder.made else None, parent.listed
            )
        return name

    def spelt(self, path: bytes) -> Name:
        """An absolute path that is free of symlinks."""
        name = self.root
        for part in path.split(b"/"):
            if part in (b".", b".."):
                raise Unshown("the log gives a path that the kernel cannot have given")
            name = self.child(name, part) if part else name
        return name

    def real(self, path: bytes) -> Name:
        """A path that the kernel gave."""
        name = self.spelt(path)
        for folder in name.parent.upwards() if name.parent else ():
            folder.file.plain = folder.file.directory = True
        return name

    def found(self, name: Name) -> None:
        name.exists = True
        for folder in name.parent.upwards() if name.parent else ():
            folder.exists = folder.file.directory = True

    def make(self, name: Name, *, directory: bool = False, text: bytes | None = None) -> None:
        name.file = File((), True, True, True, directory=directory, text=text, plain=text is None)
        name.children = None
        self.found(name)

    def remove(self, name: Name) -> None:
        if name.file.made and name.file.origins == (name.path,):
            name.file.origins = ()
        self._vacate(name)
        name.exists = False

    def link(self, source: Name, target: Name) -> None:
        source.file.linked = True
        if source.file.made and not source.file.origins and source.exists:
            source.file.origins = (source.path,)
        target.file = source.file
        self.found(target)

    def rename(self, source: Name, target: Name, exchange: bool) -> list[tuple[bytes, Name]]:
        """Gives the former path of each name that moved with a folder."""
        if source in target.upwards() or target in source.upwards() or not (source.parent and target.parent):
            raise Unshown("by what the log has shown, it cannot have succeeded")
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

    def _move(self, name: Name, path: bytes) -> None:
        file = name.file
        file.moved, file.leads_to = True, None
        if file.made and file.origins == (name.path,):
            file.origins = (path,)
        name.path = path

    def _vacate(self, name: Name) -> None:
        self._put(Name(name.path, name.parent, File((name.path,), changed=True), False, name.listed))

    def _put(self, name: Name) -> None:
        if name.parent:
            name.parent.children = name.parent.children or {}
            name.parent.children[name.path.rpartition(b"/")[2]] = name

    def _path(self, parent: Name, part: bytes) -> bytes:
        self._charge(path := _join(parent.path, part))
        return path

    def _charge(self, path: bytes) -> None:
        if len(path) > limits.PATH_BYTES:
            raise Unshown(f"a path is longer than {limits.PATH_BYTES:,} bytes")
        self._budget.take(len(path) + limits.NAME_OVERHEAD)


def _join(folder: bytes, part: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + part
