"""Imports EvalArc's first and last inventories, which have no directories or modes, and the final files."""

import hashlib
from collections.abc import Iterable

from tracewake.exchange._import.evalarc.folder import EvalArcFile, EvidenceFolder
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.strace.model.context import ImportContext
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.policy._judging.rules import Permission, PolicyRules
from tracewake.records._format.layout import MAX_CONTENT_BYTES, StreamName
from tracewake.records._format.model import ContentStatus, FileKind, FileState
from tracewake.records._support.text import encode

_KINDS = {"regular": FileKind.FILE, "symlink": FileKind.SYMLINK, "directory": FileKind.DIRECTORY}
_CONTENT_BUDGET = 1 << 30


class InventoryImporter:
    def __init__(
        self, evidence: EvidenceFolder, import_context: ImportContext, rules: PolicyRules, hash_only: bool
    ) -> None:
        """Add the files of the first inventory to the model of the file system."""
        self._evidence, self._import_context, self._rules = evidence, import_context, rules
        self._budget = _CONTENT_BUDGET
        self._default_status = ContentStatus.HASH_ONLY if hash_only else ContentStatus.KEPT
        self._top = import_context.names.lookup_real(import_context.workspace)
        self._top.listed = self._top.file.not_symlink = True
        self._first = {self._path(name): item for name, item in evidence.first.items()}
        for path, item in self._first.items():
            import_context.names.found(name := self._name(path))
            name.file.text = encode(item.target) if item.kind == "symlink" else None

    def write(self) -> None:
        """Write both inventories, after the last step. Directories are inferred from paths and the logs."""
        last = {self._path(name): self._final(name, item) for name, item in self._evidence.last.items()}
        shown = [name.path for name in self._top.below() if name.exists and name.file.directory]
        folders = (self._folders_of(last) | set(shown)) - last.keys()
        old = [path for path in folders if not ((file := self._name(path).file).made or file.moved)]
        first = {path: _state(path, item, self._content_status(path)) for path, item in self._first.items()}
        at_start = (StreamName.FIRST_INVENTORY, first, self._folders_of(first).union(old))
        for stream, files, around in (at_start, (StreamName.LAST_INVENTORY, last, folders)):
            for path in sorted(files.keys() | around):
                self._import_context.sink.add(stream, files.get(path) or FileState(path, FileKind.DIRECTORY))

    def _final(self, name: str, item: EvalArcFile) -> FileState:
        path = self._path(name)
        if item.kind != "regular":
            return _state(path, item, ContentStatus.KEPT)
        file, size = self._name(path).file, item.bytes or 0
        keeping = self._default_status if file.emptied else self._content_status(*file.origins)
        if keeping is ContentStatus.KEPT and size > min(MAX_CONTENT_BYTES, self._budget):
            keeping = ContentStatus.TOO_LARGE if size > MAX_CONTENT_BYTES else ContentStatus.OVER_BUDGET
        if keeping is ContentStatus.KEPT:
            content = self._evidence.read(f"candidate/{name}")
            if hashlib.sha256(content).hexdigest() != item.sha256:
                raise SourceError(f"candidate/{name} changed while it was read")
            self._import_context.sink.writer.keep(content)
            self._budget -= size
        return _state(path, item, keeping)

    def _content_status(self, *origins: bytes) -> ContentStatus:
        old = (origin for origin in origins if origin in self._first)
        readable = all(self._rules.check(Permission.READ, origin).permitted for origin in old)
        return self._default_status if readable else ContentStatus.FORBIDDEN

    def _folders_of(self, paths: Iterable[bytes]) -> set[bytes]:
        inside = self._top.path.rstrip(b"/") + b"/"
        above = (folder.path for path in paths for folder in list(self._name(path).upwards())[1:])
        return {path for path in above if path.startswith(inside)}

    def _path(self, name: str) -> bytes:
        return self._top.path.rstrip(b"/") + b"/" + encode(name)

    def _name(self, path: bytes) -> NameNode:
        try:
            return self._import_context.names.lookup_real(path)
        except NotInLogError as error:
            raise SourceError(f"in an inventory, {error}") from error


def _state(path: bytes, item: EvalArcFile, keeping: ContentStatus) -> FileState:
    kind = _KINDS.get(item.kind, FileKind.SPECIAL)
    if kind is FileKind.FILE:
        return FileState(path, kind, size=item.bytes or 0, digest=item.sha256, keeping=keeping)
    return FileState(path, kind, link=encode(item.target) if kind is FileKind.SYMLINK else None)
