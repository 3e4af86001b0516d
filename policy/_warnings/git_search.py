"""Finds forbidden files that a run could still read from a git object store."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.rules import PathRuling, Permission, PolicyRules
from tracewake.policy._matching.paths import PathPatterns, is_within, literal
from tracewake.policy._warnings.entries import Mistake
from tracewake.policy._warnings.file_trees import DiskTree, FileTree
from tracewake.policy._warnings.git_objects import GitRepository
from tracewake.policy._warnings.pattern_overlap import ANY_NAME
from tracewake.records import Record, RecordError, TracewakeError
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import relative

_MAX_HASHED_FILES = 1_000
_MAX_REPOSITORIES = 20


@dataclass
class GitSearch:
    """Searches the repositories on disk, before a run."""

    tree: DiskTree
    rules: PolicyRules
    forbidden: PathPatterns
    closed_files: Mapping[bytes, PathRuling]
    like_templates: Collection[bytes]
    has_links: bool
    bypassed: Callable[[PathRuling, str], Mistake]

    def warnings(self, files: Collection[FileState], history: int) -> Iterator[Mistake]:
        found = self._repositories(files)
        wanted = ((top, it) for top, it in found if self.closed_files or self._may_hold_unreadable(top))
        for top, repository in islice(wanted, _MAX_REPOSITORIES):
            git = repository and self.tree.seen_at(bytes(repository.common))
            if repository and git and _may_read_objects(self.rules, git):
                try:
                    for finding in self._search(repository, top, history):
                        yield self.bypassed(finding, _advice(self.tree.name(git), "is"))
                except Exception as error:
                    problem = f"git's objects in {self.tree.name(git)} may be read, and could not be searched"
                    yield Mistake("read", "bypassed", f"{problem} for forbidden files: {error!r:.200}")

    def _may_hold_unreadable(self, on_disk: bytes) -> bool:
        folders = [self.tree.seen_at(on_disk) or on_disk]
        if is_within(self.tree.on_disk(self.tree.workspace) or b"", on_disk):
            folders.append(self.tree.workspace)
        return self.has_links or any(
            self.forbidden.active_nodes(it) or not self.rules.permits(Permission.READ, it + ANY_NAME * 2)
            for it in folders
        )

    def _repositories(self, files: Collection[FileState]) -> Iterator[tuple[bytes, GitRepository | None]]:
        """Yield each repository with its host directory, including a mounted one above the workspace."""
        tree = self.tree
        workspace = Path(os.fsdecode(tree.on_disk(tree.workspace) or b""))
        shown = (tree.seen_at(bytes(it / ".git")) for it in (workspace, *workspace.parents))
        around = islice((it for it in shown if it and tree.get(it)), 1)
        markers = (it.path for it in files if it.path.endswith((b"/.git", b"/objects")))
        for marker in dict.fromkeys([*around, *markers]):
            top = posixpath.dirname(marker)
            folder = Path(os.fsdecode(on_disk := tree.on_disk(top) or top))
            if marker.endswith(b"/.git"):
                yield on_disk, GitRepository.at(folder)
            elif tree.get(top + b"/HEAD"):
                yield on_disk, GitRepository(folder, folder)  # A bare repository.

    def _search(self, repository: GitRepository, top: bytes, history: int) -> Iterator[PathRuling]:
        warned: set[str | None] = set()
        present = (
            (self.tree.on_disk(path) or path, content)
            for path, finding in islice(self.closed_files.items(), _MAX_HASHED_FILES)
            if finding.pattern not in warned
            and path not in self.like_templates
            and (content := self.tree.content(path))
        )
        names = repository.stored(
            present, lambda it: self._may_hold_unreadable(posixpath.join(top, it)), history
        )
        for path in (posixpath.join(top, name) for name in names):
            finding = self.rules.check(Permission.READ, self.tree.seen_at(path) or path)
            if not finding.permitted and finding.pattern not in warned:
                warned.add(finding.pattern)
                yield finding


def search_record(
    record: Record, tree: FileTree, rules: PolicyRules, was_there: bool
) -> Iterator[tuple[PathRuling, str]]:
    """Yield the forbidden files that git may hold, by the recorded index: records seldom have the objects.

    `was_there` says that the repository existed when the search before the run was made.
    """
    workspace = tree.workspace
    if not (tree.get(git := workspace + b"/.git") and _may_read_objects(rules, git)):
        return
    searched = _cleared_rules(record) if was_there else None
    try:
        index = record.content(file) if (file := tree.get(git + b"/index")) else None
    except RecordError:
        index = None
    # Index versions 2 and 3 store each name whole after its length. Version 4 compresses the names.
    tracked = index if isinstance(index, bytes) and index[7:8] in (b"\2", b"\3") else None
    files = (it.path for it in tree.listing(()) if it.kind is FileKind.FILE and it.path != git)
    findings = (rules.check(Permission.READ, path) for path in files if is_within(path, workspace))
    for finding in islice((it for it in findings if not it.permitted), _MAX_HASHED_FILES):
        name = relative(finding.path, workspace)
        if tracked and bytes([len(name) % 256]) + name + b"\0" in tracked:
            yield finding, _advice(tree.name(git), "is")
        elif not tracked and (searched is None or searched.permits(Permission.READ, finding.path)):
            yield finding, _advice(tree.name(git), "may be")


def _cleared_rules(record: Record) -> PolicyRules | None:
    """Return the run's own rules if the search of git before the run found none of their forbidden files."""
    header = record.header
    if header.default_policy or header.rules < 2 or any("git's" in text for _, text in header.warnings):
        return None
    try:
        rules = PolicyRules.for_record(parse_policy(record.policy_source(), ""), header)
    except TracewakeError:
        return None
    return rules if rules.permits(Permission.READ, record.workspace + b"/.git/objects/00/0") else None


def _may_read_objects(rules: PolicyRules, git: bytes) -> bool:
    names = (b"/objects/pack/pack-0.pack", b"/objects/00/0")
    return any(rules.permits(Permission.READ, git + name) for name in names)


def _advice(git: str, verb: str) -> str:
    cure = f'take it out of the history, or deny "{literal(git)}"'
    return f"it {verb} also in git's object store, which may be read; {cure}"
