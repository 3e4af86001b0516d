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
    """The file's path before the run. For a file made during the run, the path first linked from."""
    made: bool = False
    changed: bool = False
    emptied: bool = False
    linked: bool = False
    moved: bool = False
    directory: bool = False
    text: bytes | None = None
    """The symlink's target, if the file is known to be a symlink."""
    leads_to: bytes | None = None
    """The real path that -y showed for this name, if the two differ."""
    not_symlink: bool = False
    maybe_symlink: bool = False
    """The log suggests that this is a symlink from before the run."""
    has_other_name: bool = False
    """A stat in the log showed a link count above 1."""
    head: bytes | None = None
    """The file's first bytes as far as the log shows them, if they start with `#!`."""


@dataclass(slots=True, eq=False)
class NameNode:
    """A directory entry. Fds and working directories refer to one, so they follow renames and removals."""

    path: bytes
    parent: "NameNode | None"
    file: FileNode
    exists: bool | None = None
    listed: bool = False
    """An inventory listed every file below this name at the start, so any other file there is new."""
    children: "dict[bytes, NameNode] | None" = None

    def upwards(self) -> "Iterator[NameNode]":
        """Yield this name and its ancestors, without the root."""
        name = self
        while name.parent:
            yield name
            name = name.parent

    def below(self) -> "Iterator[NameNode]":
        """Yield every descendant, each directory before its entries."""
        folders = [self]
        while folders:
            names = list((folders.pop().children or {}).values())
            yield from names
            folders += names


class FileSystemModel:
    def __init__(self) -> None:
        self.root = NameNode(b"/", None, FileNode((b"/",), directory=True, not_symlink=True), exists=True)
        self._budget = ImportBudget(limits.NAMES_BYTES, "bytes for the names of files")
        for path, text in _SYSTEM_LINKS.items():
            self.lookup(path).file.text = text

    def child(self, parent: NameNode, part: bytes) -> NameNode:
        if parent.children is None:
            parent.children = {}
        if not (name := parent.children.get(part)):
            path, folder = _join(parent.path, part), parent.file
            self._check_path_limits(path)
            origin = path if folder.made or not folder.origins else _join(folder.origins[0], part)
            file = FileNode((path if origin == path else origin,), moved=origin != path)
            exists = False if folder.made else None
            name = parent.children[part] = NameNode(path, parent, file, exists, parent.listed)
        return name

    def lookup(self, path: bytes) -> NameNode:
        """Return the node for an absolute path, without following symlinks."""
        name = self.root
        for part in path.split(b"/"):
            if part in (b".", b".."):
                raise NotInLogError("the log gives a path that the kernel cannot have given")
            name = self.child(name, part) if part else name
        return name

    def lookup_real(self, path: bytes) -> NameNode:
        """Return the node for a path that the kernel reported, whose ancestors are thus real directories."""
        name = self.lookup(path)
        for folder in name.parent.upwards() if name.parent else ():
            folder.file.not_symlink = folder.file.directory = True
        return name

    def found(self, name: NameNode) -> None:
        name.exists = True
        for folder in name.parent.upwards() if name.parent else ():
            folder.exists = folder.file.directory = True

    def make(self, name: NameNode, *, directory: bool = False, text: bytes | None = None) -> None:
        name.file = FileNode((), True, True, True, directory=directory, text=text, not_symlink=text is None)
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
        """Apply a rename. Return the old path and the node of each entry that moved with a directory."""
        if source in target.upwards() or target in source.upwards() or not (source.parent and target.parent):
            raise NotInLogError("by what the log has shown, it cannot have succeeded")
        moves = [(source, target.parent, target.path), (target, source.parent, source.path)][: 1 + exchange]
        carried = []
        for top, _, new in moves:
            carried += [(name.path, name, new + name.path[len(top.path) :]) for name in top.below()]
        for _, _, path in carried:
            self._check_path_limits(path)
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

    def _check_path_limits(self, path: bytes) -> None:
        if len(path) > limits.PATH_BYTES:
            raise NotInLogError(f"a path is longer than {limits.PATH_BYTES:,} bytes")
        self._budget.take(len(path) + limits.NAME_OVERHEAD)


def _join(folder: bytes, part: bytes) -> bytes:
    return folder.rstrip(b"/") + b"/" + part
