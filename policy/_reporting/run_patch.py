"""The changes of a run or a call as one patch, which `git apply` takes whatever else the run changed."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from msgspec import structs

from tracewake.policy._activity.changes import ChangedFile, ChangeIndex, ChangeKind
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.line_matching import split_lines
from tracewake.policy._activity.patches import FilePatch, file_patch
from tracewake.policy._activity.path_kinds import PathClassifier, PathKind, is_in_tool_cache
from tracewake.records import Record, RecordError
from tracewake.records._support.text import decode, encode, plural, printable

PatchLine = tuple[bytes, bool]
"""A line with its line feed, and whether it belongs to a file's header. Its bytes are the candidate's."""

_MAX_NOTES = 50
_MAX_NAMED = 3
_COUNTED_ONLY = {
    PathKind.GIT: "of git's own",
    PathKind.CACHE: "in caches",
    PathKind.AGENT_STATE: "of an agent's own",
}


class RunPatch:
    """Read `notes` after `lines` or `stat_lines`, which collect them."""

    def __init__(
        self, record: Record, call_id: str | None, paths: Sequence[bytes], *, from_workspace: bool = False
    ) -> None:
        if record.header.imported:
            raise RecordError("this record was imported from a log, which holds no file's content")
        self._record = record
        self._classifier = PathClassifier(record)
        self._subfolder = b"" if from_workspace else _plain(encode(record.header.repository_subfolder))
        home = encode(record.header.home) + b"/"
        named = (home + it[2:] if it.startswith(b"~/") else it for it in paths)
        self._wanted = [posixpath.normpath(posixpath.join(record.workspace, it)) for it in named]
        select = None if call_id is None else CallIndex(record).catch_up().selector(call_id)
        changes = ChangeIndex.of(record).changes(select)
        self._changes = [
            part for it in changes if it.kind is not ChangeKind.TRANSIENT for part in self._split(it)
        ]
        self._notes: list[str] = []
        self._outside: list[str] = []
        self._counted: dict[PathKind, Counter[str]] = {}
        self._shown = 0

    def lines(self, *, for_reading: bool = False) -> Iterator[PatchLine]:
        """The patch. What git must not apply becomes comments. `for_reading` leaves out binary data."""
        for name, patch, applies in self._patches():
            prefix = b"" if applies else b"# "
            if not applies:
                why = patch.note if not patch.applies else "it is outside the workspace's own files"
                yield b"#\n", False
                yield encode(f"# {printable(name)}: {why}\n"), True
            for part in filter(None, (patch.removal, replace(patch, removal=None))):
                yield from ((prefix + line, True) for line in split_lines(part.header))
                if part.binary and (for_reading or not applies):
                    yield prefix + b"Binary file, %s\n" % encode(_sizes(part.binary)), False
                else:
                    body = replace(part, header=b"").to_bytes()
                    yield from ((prefix + line, False) for line in split_lines(body))

    def stat_lines(self) -> Iterator[PatchLine]:
        rows, added, removed = [], 0, 0
        for name, patch, _ in self._patches():
            added, removed = added + patch.added, removed + patch.removed
            lines = f"+{patch.added} -{patch.removed}" if patch.header else "?"
            rows.append((printable(name), f"Bin {_sizes(patch.binary)}" if patch.binary else lines))
        width = min(max((len(name) for name, _ in rows), default=0), 60)
        yield from ((encode(f" {name:<{width}} | {amount}\n"), False) for name, amount in rows)
        if rows:
            counts = f"{plural(added, 'insertion')}(+), {plural(removed, 'deletion')}(-)"
            yield encode(f" {plural(len(rows), 'file')} changed, {counts}\n"), True

    def notes(self) -> Iterator[str]:
        yield from self._notes[:_MAX_NOTES]
        if more := len(self._notes[_MAX_NOTES:]):
            yield f"and {more:,} more such files; name a folder as PATH to see them"
        if self._outside:
            yield f"outside the workspace, so `git apply` skips them: {_sample(self._outside)}"
        for kind, folders in self._counted.items():
            what = f"{plural(folders.total(), 'file')} {_COUNTED_ONLY[kind]}"
            yield f"not shown, unless named as PATH: {what} ({_sample(list(folders))})"
        if self._subfolder and self._shown:
            yield f"names start at the repository's root, where the workspace is {decode(self._subfolder)}/"
        if not self._shown:
            yield f"no {'other ' * bool(self._counted)}file was changed{' there' * bool(self._wanted)}"
        if not self._record.finished:
            yield "the run has not ended, or was interrupted, so changes may be missing"

    def _split(self, change: ChangedFile) -> list[ChangedFile]:
        """A rename into or out of the patch becomes a removal and a new file."""
        old, new = (
            (self._is_wanted(it), self._name_in_patch(it) is None) for it in (change.old_path, change.path)
        )
        if old == new:
            return [change]
        removal = structs.replace(change, path=change.old_path, kind=ChangeKind.DELETED, after=None)
        return [removal, structs.replace(change, kind=ChangeKind.CREATED, before=None)]

    def _is_wanted(self, path: bytes) -> bool:
        inside = (
            fnmatchcase(path, it) or (path + b"/").startswith(it.rstrip(b"/") + b"/") for it in self._wanted
        )
        return not self._wanted or any(inside)

    def _name_in_patch(self, path: bytes) -> bytes | None:
        """None for a path that git would refuse, or that is not in the workspace or its repository."""
        workspace = self._record.workspace.rstrip(b"/") + b"/"
        root = workspace.removesuffix(self._subfolder + b"/") if self._subfolder else workspace
        if path.startswith(workspace):
            name = posixpath.join(self._subfolder, path.removeprefix(workspace))
        elif self._record.in_place and path.startswith(root):
            name = path.removeprefix(root)
        else:
            return None
        return _plain(name) or None

    def _patches(self) -> Iterator[tuple[str, FilePatch, bool]]:
        """Each file's name, its patch, and whether git may apply that."""
        for change in sorted(self._changes, key=lambda it: (self._name_in_patch(it.path) is None, it.path)):
            if not self._is_wanted(change.path):
                continue
            is_in_patch = self._name_in_patch(change.path) is not None
            kind, folder = self._classifier.classify(decode(change.path))
            is_project_file = is_in_patch and change.path.startswith(
                self._record.workspace.rstrip(b"/") + b"/"
            )
            is_tool_data = kind in _COUNTED_ONLY and (not is_project_file or is_in_tool_cache(change.path))
            if is_tool_data and not self._wanted:
                self._counted.setdefault(kind, Counter())[folder] += 1
                continue
            self._shown += 1
            name = " => ".join(
                self._classifier.name(decode(it)) for it in dict.fromkeys((change.old_path, change.path))
            )
            patch = file_patch(self._record, change, name_of=self._name_in_patch)
            if patch.note:
                self._notes.append(f"{name}: {patch.note}" + "; `git apply` skips it" * (not patch.applies))
            elif not is_in_patch:
                self._outside.append(name)
            yield name, patch, is_in_patch and patch.applies


def _plain(name: bytes) -> bytes:
    """Return a relative path as it is, or nothing if it leads into a git directory or out of the patch."""
    parts = name.lower().replace(b"\\", b"/").split(b"/")
    is_git = any(it.partition(b":")[0].rstrip(b". ") in (b".git", b"git~1") for it in parts)
    return b"" if is_git or {b"", b".", b".."} & set(name.split(b"/")) else name


def _sizes(contents: tuple[bytes, bytes]) -> str:
    return f"{len(contents[0]):,} -> {len(contents[1]):,} bytes"


def _sample(names: list[str]) -> str:
    more = len(names[_MAX_NAMED:])
    return ", ".join(names[:_MAX_NAMED]) + f" and {more:,} more" * bool(more)
