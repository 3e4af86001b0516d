"""Finds the policy rules that can never match, or that can be bypassed through another path or address.

Every command that warns about a policy gets its warnings from `RuleSurvey`.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracewake.policy._config.loader import Policy, parse_policy
from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._config.sensitive_paths import NOT_CREDENTIALS
from tracewake.policy._judging.final_files import _is_within
from tracewake.policy._judging.rules import DENY, PathRuling, Permission, PolicyRules
from tracewake.policy._matching.addresses import is_address, parse_range
from tracewake.policy._matching.aliases import PathAliases
from tracewake.policy._matching.paths import EXCEPT, PathPatterns, PatternRoots, literal
from tracewake.policy._warnings.file_trees import DiskTree, FileTree, RecordedTree
from tracewake.policy._warnings.git_objects import GitRepository
from tracewake.policy._warnings.pattern_overlap import samples
from tracewake.policy._warnings.spelling import why_never
from tracewake.policy._warnings.unsatisfiable import impossible_demands
from tracewake.records import Record, RecordError, TracewakeError
from tracewake.records._format.model import MAX_LINKS, MAX_WARNINGS, FileKind, FileState
from tracewake.records._support.text import decode, encode, relative

QUICK_HISTORY = 2_000
"""How many git commits and trees are searched before a run. `policy check` searches more."""
_MAX_HASHED_FILES = 1_000
_MAX_REPOSITORIES = 20
_MAX_COMPARED_DENIALS = 100
_NEEDS = {DENY: Permission.READ, **{need.value: need for need in Permission}}
_MERGED_INTO_USR = re.compile(rb"/(s?bin|lib(32|64|x32)?)")
_DEPENDENCY_FOLDER = re.compile(rb"/(node_modules|site-packages|vendor)/")
_ANY_NAME = encode("/\ue000")
_OTHER_SPELLINGS = {
    "127.0.0.1": ("[::1]", "127.0.0.2"),
    "[::1]": ("127.0.0.1",),
    "203.0.113.1": ("[2001:db8::1]",),
}
"""For a denied address, others that may reach the same server. The last entry stands for any remote host."""


@dataclass(frozen=True)
class Mistake:
    key: str
    kind: str
    """`never_matches`, `symlink`, `bypassed`, `impossible` or `shadowed`. All but the last are warnings."""
    problem: str

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class PolicyEntry(NamedTuple):
    key: str
    """The policy key of the list that holds the entry."""
    label: str
    """The entry's location for messages, as in `deny[2]`."""
    text: str

    @property
    def pattern(self) -> str:
        return self.text.removeprefix(EXCEPT)

    @property
    def forbids(self) -> bool:
        return self.key in _NEEDS and (self.key == DENY) != self.text.startswith(EXCEPT)


def recorded_warnings(
    record: Record, policy: Policy, first: dict[bytes, FileState], *, is_own: bool
) -> list[str]:
    """Return the warnings stored before the run, and those found from the record's `first` inventory."""
    header = record.header
    found = dict(header.warnings if is_own else ())
    survey = RuleSurvey(policy, RecordedTree(record, first), header.links)
    # If an evaluation's set-up created the repository, the search before the run did not cover it.
    was_there = record.workspace + b"/.git" in first
    in_git = (
        ()
        if is_own and was_there
        else survey.in_recorded_git(record, _cleared_rules(record) if was_there else None)
    )
    for mistake in (*survey.warnings(), *in_git):
        found.setdefault(mistake.key, mistake.problem)
    return [f"{key}: {problem}" for key, problem in islice(found.items(), MAX_WARNINGS)]


class RuleSurvey:
    """Checks a policy's rules against the files that a run starts with."""

    def __init__(
        self, policy: Policy, tree: FileTree, links: Sequence[tuple[str, str]] | None = None
    ) -> None:
        """`links` are the (symlink, target) pairs that the run's rules follow. If None, find them."""
        self._policy, self._tree, self._places = policy, tree, tree.places
        self._entries = list(_entries(policy))
        self._labels = {(it.key, it.text): it.label for it in reversed(self._entries)}
        self._forbidding = [it for it in self._entries if it.forbids and not is_address(it.pattern)]
        self._plain_rules = PolicyRules(policy, tree.places, tree.toolchains)
        self.links = tuple(self._links_to_follow() if links is None else links)
        self._followed = {encode(link) for link, _ in self.links}
        self._rules = (
            PolicyRules(policy, tree.places, tree.toolchains, links=self.links)
            if self.links
            else self._plain_rules
        )

    def warnings(self, history: int = QUICK_HISTORY) -> list[Mistake]:
        """Return the warnings, at most one for each rule."""
        found: dict[str, Mistake] = {}
        for mistake in (
            *filter(None, map(self._never_matching, self._entries)),
            *self._overruled_exceptions(),
            *self._open_folders(),
            *self._open_targets(),
            *self._other_cases(),
            *self._deeper_names(),
            *self._copies(),
            *(self._in_git(self._tree, history) if isinstance(self._tree, DiskTree) else ()),
            *self._copied_programs(),
            *self._other_addresses(),
            *(
                Mistake(key, "impossible", problem)
                for key, problem in impossible_demands(self._policy, self._places)
            ),
        ):
            found.setdefault(mistake.key, mistake)
        return list(found.values())

    @cached_property
    def _files(self) -> Collection[FileState]:
        stems = (self._tree.resolve(self._places.stem(it.pattern)) for it in self._forbidding)
        return self._tree.listing(list(dict.fromkeys(stems))) if self._forbidding else ()

    @cached_property
    def _forbidden(self) -> PathPatterns:
        """The patterns of every `deny` rule and every `!` exclusion from a grant."""
        return PathPatterns(map(_as_covering, self._forbidding), self._places)

    @cached_property
    def _closed_files(self) -> dict[bytes, PathRuling]:
        """The files that a pattern forbids reading, as opposed to those that merely lack a grant."""
        aliases = PathAliases(self.links)
        named = (
            file.path
            for file in self._files
            if file.kind is FileKind.FILE and (self._forbidden.match(file.path) or any(aliases.of(file.path)))
        )
        findings = (self._rules.check(Permission.READ, path) for path in named)
        return {it.path: it for it in findings if it.pattern and not it.permitted}

    def _name(self, path: bytes) -> str:
        return decode(relative(path, self._tree.workspace))

    def _bypassed(self, finding: PathRuling, how: str) -> Mistake:
        name = self._name(finding.path)
        if finding.pattern is None:
            return Mistake("read", "bypassed", f"no rule grants {name}, but {how}")
        label = self._labels.get((finding.rule, finding.pattern), str(finding.rule))
        return Mistake(label, "bypassed", f'"{finding.pattern}" forbids {name}, but {how}')

    # Symlinks

    def _links_on_the_way(self, pattern: str) -> Iterator[tuple[bytes, bytes]]:
        """Yield each symlink in the pattern's literal prefix, with its resolved target."""
        spelt = real = b""
        for name in self._places.stem(pattern).split(b"/")[1:]:
            spelt, real = spelt + b"/" + name, real + b"/" + name
            if (file := self._tree.get(real)) and file.kind is FileKind.SYMLINK:
                real = self._tree.resolve(real)
                # `PolicyRules` already handles system symlinks such as /bin and /bin/sh.
                is_system = self._tree.is_system(file.path) and self._tree.is_system(real)
                if not (is_system and (_MERGED_INTO_USR.fullmatch(spelt) or self._is_program(real))):
                    yield spelt, real

    def _is_program(self, path: bytes) -> bool:
        return bool((file := self._tree.get(path)) and file.kind is FileKind.FILE and file.mode & 0o111)

    def _links_to_follow(self) -> Iterator[tuple[str, str]]:
        tree, forbidden = self._tree, self._forbidden
        links = dict(pair for it in self._forbidding for pair in self._links_on_the_way(it.pattern))
        aliases = PathAliases((decode(link), decode(target)) for link, target in links.items())
        for file in (it for it in self._files if it.kind is FileKind.SYMLINK):
            for name in filter(forbidden.progress, (file.path, *aliases.of(file.path))):
                target = tree.resolve(file.path)
                if tree.is_system(target) or forbidden.progress(name) <= forbidden.progress(target):
                    continue
                # Skip links in a forbidden node_modules or .venv: they lead to programs that every run needs.
                is_shared = tree.is_folder(target) or self._is_program(target)
                if not (is_shared and forbidden.match(name) and not forbidden.singles_out(name)):
                    links.setdefault(name, target)
        # Drop a forbidden link to the workspace or a parent of it: following it would forbid every file.
        pairs = (
            it for it in links.items() if not (forbidden.match(it[0]) and _is_within(tree.workspace, it[1]))
        )
        return islice(((decode(link), decode(target)) for link, target in pairs), MAX_LINKS)

    def _open_targets(self) -> Iterator[Mistake]:
        for file in self._files:
            if file.kind is FileKind.SYMLINK and self._forbidden.match(file.path):
                target = self._tree.resolve(file.path)
                for need in () if self._tree.is_system(target) else (Permission.READ, Permission.WRITE):
                    finding = self._rules.check(need, file.path)
                    if (
                        finding.pattern
                        and not finding.permitted
                        and self._rules.check(need, target).permitted
                    ):
                        yield self._bypassed(
                            finding, f"that is a symlink to {self._name(target)}, which is allowed"
                        )

    # One rule at a time

    def _never_matching(self, entry: PolicyEntry) -> Mistake | None:
        pattern = entry.pattern
        is_path = not is_address(pattern)
        exists = is_path and self._tree.get(self._places.path(pattern)) is not None
        cause = why_never(entry.key, pattern, exists=exists)
        if is_path and not cause:
            if mistake := self._through_a_link(entry):
                return mistake
            causes = (self._elsewhere, self._leading_slash, self._bare_folder, self._wrong_case)
            cause = next(filter(None, (find(entry) for find in causes)), None)
        return (
            Mistake(entry.label, "never_matches", f'"{entry.text}" can never match: {cause}')
            if cause
            else None
        )

    def _is_said_elsewhere(self, entry: PolicyEntry, instead_of: bytes, place: bytes) -> bool:
        """Whether other rules already have this entry's effect at `place`, so that no warning is needed."""
        if entry.key not in _NEEDS:
            return False
        paths = (place + path.removeprefix(instead_of) for path in samples(entry.pattern, self._places))
        findings = (self._plain_rules.check(_NEEDS[entry.key], path) for path in paths)
        return all(it.pattern and it.permitted != entry.forbids for it in findings)

    def _through_a_link(self, entry: PolicyEntry) -> Mistake | None:
        links = list(self._links_on_the_way(entry.pattern))
        is_whole = links and links[-1][0] == self._places.path(entry.pattern) and entry.pattern[-1] != "/"
        # A rule on the symlink itself does match when a process replaces or removes the link.
        if is_whole and entry.key in ("write", "mkdir", "metadata", "outputs") and not entry.forbids:
            links.pop()
        if not links or self._is_said_elsewhere(entry, *links[-1]):
            return None
        link, target = links[-1]
        fact = f"{self._name(link)} is a symlink to {self._name(target)}"
        reached = target + samples(entry.pattern, self._places)[0].removeprefix(link)
        if (
            entry.forbids
            and link in self._followed
            and not self._rules.check(_NEEDS[entry.key], reached).permitted
        ):
            problem = f"holds for what a link leads to before the run: {fact}; name what it leads to"
            return Mistake(entry.label, "symlink", f'"{entry.text}" {problem}')
        return Mistake(
            entry.label, "never_matches", f'"{entry.text}" can never match: {fact}; name what it leads to'
        )

    def _elsewhere(self, entry: PolicyEntry) -> str | None:
        tree, stem = self._tree, self._places.stem(entry.pattern)
        if not tree.in_place:
            meant, cause = (
                tree.meant(stem, entry.pattern),
                "a sandbox has its own ~, and shows the workspace at /workspace",
            )
        elif (
            _is_within(stem, b"/workspace")
            and not _is_within(tree.workspace, b"/workspace")
            and not tree.get(stem)
        ):
            meant = tree.workspace + stem.removeprefix(b"/workspace")
            cause = "only a sandbox shows the workspace at /workspace"
        else:
            return None
        if meant is None or self._is_said_elsewhere(entry, stem, meant):
            return None
        rest = decode(self._places.path(entry.pattern).removeprefix(stem))
        better = (literal(self._name(meant)) + rest).removeprefix("./" if rest else "")
        return f'{cause}; write "{EXCEPT * entry.text.startswith(EXCEPT)}{better}"'

    def _leading_slash(self, entry: PolicyEntry) -> str | None:
        """Detect `/answers` written as in a .gitignore, where a leading slash means the project's root."""
        tree, stem = self._tree, self._places.stem(entry.pattern)
        if not (entry.pattern.startswith("/") and isinstance(tree, DiskTree) and tree.lacks_top_folder(stem)):
            return None
        if not tree.get(meant := tree.workspace + stem) or self._is_said_elsewhere(entry, stem, meant):
            return None
        better = entry.text.replace("/", "", 1)
        return f'a leading / is the root of the machine, not of the workspace; write "{better}"'

    def _bare_folder(self, entry: PolicyEntry) -> str | None:
        is_about_files = entry.key in ("read", "execute", "runtime.read", "runtime.exclude", "never_in")
        path = self._places.path(entry.pattern)
        if is_about_files and not entry.pattern.endswith("/") and self._tree.is_folder(path):
            return f'it is a folder; for the files in it, write "{entry.text}/**"'
        return None

    def _wrong_case(self, entry: PolicyEntry) -> str | None:
        stem = self._places.stem(entry.pattern)
        missing = None if self._tree.get(stem) else stem
        while missing and missing.count(b"/") > 1 and not self._tree.get(posixpath.dirname(missing)):
            missing = posixpath.dirname(missing)
        if not missing or not (other := self._tree.other_case(missing)) or other == missing:
            return None
        is_whole = missing == self._places.path(entry.pattern)
        makes_it = entry.key in ("write", "mkdir", "outputs") and not entry.forbids
        if (is_whole and not makes_it) or (not is_whole and self._tree.is_folder(other)):
            return f"names are compared with their case, and this one is spelt {self._name(other)}"
        return None

    # Other ways to a file

    def _overruled_exceptions(self) -> Iterator[Mistake]:
        """Find `!` patterns that a later grant undoes. Outside the workspace that can be deliberate."""
        for entry in self._forbidding:
            if entry.key != DENY and not entry.pattern.startswith(("/", "~")):
                found = [
                    self._plain_rules.check(_NEEDS[entry.key], it) for it in samples(entry.text, self._places)
                ]
                if all(
                    it.permitted and it.rule == entry.key and self._forbidden.match(it.path) for it in found
                ):
                    cause = f'"{found[0].pattern}" comes later; an exception must follow what it takes from'
                    yield Mistake(entry.label, "bypassed", f'"{entry.text}" has no effect: {cause}')

    def _open_folders(self) -> Iterator[Mistake]:
        """Find patterns like `answers/*` and `**/secrets` that forbid a directory but not the files in it."""
        denied = PathPatterns(self._policy.deny, self._places, names_cover_below=True)
        folders = {
            it.path for it in self._files if it.kind is FileKind.DIRECTORY and self._forbidden.match(it.path)
        }
        for file in self._files if folders else ():
            if (folder := posixpath.dirname(file.path)) not in folders or self._forbidden.match(file.path):
                continue
            for need in (Permission.READ, Permission.WRITE):
                finding = self._rules.check(need, folder)
                # `/**/.env` is meant for files, but a virtual environment's directory can have that name too.
                if finding.permitted or not finding.pattern or finding.pattern.endswith("/.env"):
                    continue
                if self._rules.check(need, file.path).permitted and not denied.deciding(file.path):
                    yield self._bypassed(finding, f'not the files in that folder; add "{finding.pattern}/**"')

    def _other_cases(self) -> Iterator[Mistake]:
        places = PatternRoots(self._places.workspace.lower(), self._places.home.lower())
        wild = {
            it.pattern.lower(): it
            for it in self._forbidding
            if re.search(r"[*?]", it.pattern.removesuffix("/**"))
        }
        folded = PathPatterns(wild, places)
        for file in self._files if wild else ():
            pattern = folded.match(encode(decode(file.path).lower()))
            if pattern and file.kind is FileKind.FILE and not self._forbidden.match(file.path):
                entry = wild[pattern]
                if self._rules.check(_NEEDS[entry.key], file.path).permitted:
                    problem = f"misses {self._name(file.path)}: names are compared with their case"
                    yield Mistake(entry.label, "bypassed", f'"{entry.text}" {problem}')

    def _deeper_names(self) -> Iterator[Mistake]:
        """Find gitignore-style patterns like `*.pem` that match nothing at the top, but would deeper."""
        names = ((it.pattern.removesuffix("/**").removesuffix("/"), it) for it in self._forbidding)
        entries = {f"**/{name}": it for name, it in names if "/" not in name and name.strip("*.~")}
        anywhere, at_top, missed = PathPatterns(entries, self._places), set[str](), dict[str, FileState]()
        for file in self._files if entries else ():
            if not (pattern := anywhere.match(file.path)):
                continue
            if posixpath.dirname(file.path) == self._tree.workspace:
                at_top.add(pattern)
            elif (
                not _DEPENDENCY_FOLDER.search(file.path, len(self._tree.workspace))
                and self._rules.check(_NEEDS[entries[pattern].key], file.path).permitted
            ):
                missed.setdefault(pattern, file)
        for pattern, file in missed.items():
            if pattern not in at_top:
                entry, below = entries[pattern], "/**" * (file.kind is FileKind.DIRECTORY)
                better = EXCEPT * entry.text.startswith(EXCEPT) + pattern + below
                problem = f"misses {self._name(file.path)}: it holds only at the top of the workspace"
                yield Mistake(entry.label, "bypassed", f'"{entry.text}" {problem}; write "{better}"')

    @cached_property
    def _readable_copies(self) -> dict[bytes, list[bytes]]:
        found: dict[bytes, list[bytes]] = {}
        for paths in self._tree.same_content(self._closed_files, self._files) if self._closed_files else ():
            readable = [path for path in paths if self._rules.check(Permission.READ, path).permitted]
            found |= {path: readable for path in paths if readable and path in self._closed_files}
        return found

    @cached_property
    def _like_templates(self) -> set[bytes]:
        """The forbidden files that equal a template. A .env identical to .env.example holds no secret."""
        templates = PathPatterns(NOT_CREDENTIALS, self._places)
        return {path for path, copies in self._readable_copies.items() if templates.match(copies[0])}

    def _copies(self) -> Iterator[Mistake]:
        for path, copies in self._readable_copies.items():
            if path not in self._like_templates:
                how = f"{self._name(copies[0])} has the same content and may be read"
                yield self._bypassed(self._closed_files[path], how)

    def _copied_programs(self) -> Iterator[Mistake]:
        runnable = (self._tree.workspace + _ANY_NAME, b"/tmp" + _ANY_NAME)
        if not any(
            all(self._rules.check(it, path).permitted for it in (Permission.WRITE, Permission.EXECUTE))
            for path in runnable
        ):
            return
        for entry in self._forbidding:
            path = samples(entry.text, self._places)[-1] if entry.key == Permission.EXECUTE else None
            if path and self._tree.is_system(path) and self._rules.check(Permission.READ, path).permitted:
                problem = (
                    'does not stop a copy of the program, which may be made and run; put it under "deny"'
                )
                yield Mistake(entry.label, "bypassed", f'"{entry.text}" {problem}')

    def _other_addresses(self) -> Iterator[Mistake]:
        denials = (it for it in self._entries if it.key == DENY and is_address(it.text))
        ranges = ((entry, parse_range(entry.text)) for entry in denials)
        wide = (
            (entry, it)
            for entry, it in ranges
            if it and (it.networks[0].is_loopback or not it.networks[0].prefixlen)
        )
        for entry, found in islice(wide, _MAX_COMPARED_DENIALS):
            port = found.port or 65535
            for host, others in _OTHER_SPELLINGS.items():
                if self._rules.check(Permission.CONNECT, encode(f"{host}:{port}")).pattern != entry.text:
                    continue
                for other in others:
                    if self._rules.check(Permission.CONNECT, encode(f"{other}:{port}")).permitted:
                        what = "IPv6" if other.startswith("[2") else other
                        problem = f"leaves {what} open, which can reach the same server; deny that too"
                        yield Mistake(entry.label, "bypassed", f'"{entry.text}" {problem}')

    # Git's object store

    def _may_read_objects(self, git: bytes) -> bool:
        names = (b"/objects/pack/pack-0.pack", b"/objects/00/0")
        return any(self._rules.check(Permission.READ, git + name).permitted for name in names)

    def _in_git_warning(self, finding: PathRuling, git: bytes, verb: str = "is") -> Mistake:
        cure = f'take it out of the history, or deny "{literal(self._name(git))}"'
        return self._bypassed(finding, f"it {verb} also in git's object store, which may be read; {cure}")

    def _may_hold_unreadable(self, tree: DiskTree, on_disk: bytes) -> bool:
        folders = [tree.seen_at(on_disk) or on_disk]
        if _is_within(tree.on_disk(tree.workspace) or b"", on_disk):
            folders.append(tree.workspace)
        return bool(self.links) or any(
            self._forbidden.progress(it)
            or not self._rules.check(Permission.READ, it + _ANY_NAME * 2).permitted
            for it in folders
        )

    def _repositories(self, tree: DiskTree) -> Iterator[tuple[bytes, GitRepository | None]]:
        """Yield each repository with its host directory, including a mounted one above the workspace."""
        folder = Path(os.fsdecode(tree.on_disk(tree.workspace) or b""))
        shown = (tree.seen_at(bytes(it / ".git")) for it in (folder, *folder.parents))
        around = islice((it for it in shown if it and tree.get(it)), 1)
        markers = (it.path for it in self._files if it.path.endswith((b"/.git", b"/objects")))
        for marker in dict.fromkeys([*around, *markers]):
            top = posixpath.dirname(marker)
            on_disk = tree.on_disk(top) or top
            if marker.endswith(b"/.git"):
                yield on_disk, GitRepository.at(Path(os.fsdecode(on_disk)))
            elif tree.get(top + b"/HEAD"):
                yield on_disk, GitRepository.bare(Path(os.fsdecode(on_disk)))

    def _in_git(self, tree: DiskTree, history: int) -> Iterator[Mistake]:
        wanted = (
            (top, repository)
            for top, repository in self._repositories(tree)
            if self._closed_files or self._may_hold_unreadable(tree, top)
        )
        for top, repository in islice(wanted, _MAX_REPOSITORIES):
            git = repository and tree.seen_at(bytes(repository.common))
            if repository and git and self._may_read_objects(git):
                try:
                    yield from self._search(tree, repository, top, git, history)
                except Exception as error:
                    problem = f"git's objects in {self._name(git)} may be read, and could not be searched"
                    yield Mistake("read", "bypassed", f"{problem} for forbidden files: {error!r:.200}")

    def _search(
        self, tree: DiskTree, repository: GitRepository, top: bytes, git: bytes, history: int
    ) -> Iterator[Mistake]:
        warned: set[str | None] = set()
        present = (
            (tree.on_disk(path) or path, content)
            for path, finding in islice(self._closed_files.items(), _MAX_HASHED_FILES)
            if finding.pattern not in warned
            and path not in self._like_templates
            and (content := tree.content(path))
        )
        for name in repository.stored(
            present, lambda it: self._may_hold_unreadable(tree, posixpath.join(top, it)), history
        ):
            path = posixpath.join(top, name)
            finding = self._rules.check(Permission.READ, tree.seen_at(path) or path)
            if not finding.permitted and finding.pattern not in warned:
                warned.add(finding.pattern)
                yield self._in_git_warning(finding, git)

    def in_recorded_git(self, record: Record, searched: PolicyRules | None) -> Iterator[Mistake]:
        """Warn of forbidden files that git may hold, from the recorded index: records seldom have the
        objects.

        `searched` are rules whose forbidden files were already searched for before the run, and not found.
        """
        workspace = self._tree.workspace
        if not (self._tree.get(git := workspace + b"/.git") and self._may_read_objects(git)):
            return
        try:
            index = record.content(file) if (file := self._tree.get(git + b"/index")) else None
        except RecordError:
            index = None
        # Index versions 2 and 3 store each name whole after its length. Version 4 compresses the names.
        tracked = index if isinstance(index, bytes) and index[7:8] in (b"\2", b"\3") else None
        files = (it.path for it in self._tree.listing(()) if it.kind is FileKind.FILE and it.path != git)
        findings = (self._rules.check(Permission.READ, path) for path in files if _is_within(path, workspace))
        for finding in islice((it for it in findings if not it.permitted), _MAX_HASHED_FILES):
            name = relative(finding.path, workspace)
            if tracked and bytes([len(name) % 256]) + name + b"\0" in tracked:
                yield self._in_git_warning(finding, git)
            elif not tracked and (
                searched is None or searched.check(Permission.READ, finding.path).permitted
            ):
                yield self._in_git_warning(finding, git, "may be")


def _cleared_rules(record: Record) -> PolicyRules | None:
    """Return the run's own rules if the search of git before the run found none of their forbidden files."""
    header = record.header
    if header.default_policy or header.rules < 2 or any("git's" in text for _, text in header.warnings):
        return None
    try:
        rules = PolicyRules.for_record(parse_policy(record.policy_source(), ""), header)
    except TracewakeError:
        return None
    return rules if rules.check(Permission.READ, record.workspace + b"/.git/objects/00/0").permitted else None


def _as_covering(entry: PolicyEntry) -> str:
    is_tree = entry.key == DENY and not re.search(r"[*?[]", entry.pattern)
    return ("./" * entry.pattern.startswith(EXCEPT)) + entry.pattern + "/" * is_tree


def _entries(policy: Policy) -> Iterator[PolicyEntry]:
    lists: dict[str, Sequence[str]] = {
        key: getattr(policy, key) or () for key in (*map(str, Permission), DENY)
    }
    lists["only_outputs_in"] = policy.only_outputs_in
    for key in ("read", "write", "connect", "exclude"):
        if policy.dialect is None and (own := getattr(policy.runtime, key)) != getattr(
            RuntimeBaseline(), key
        ):
            lists[f"runtime.{key}"] = own
    for key, patterns in lists.items():
        yield from (PolicyEntry(key, f"{key}[{at}]", text) for at, text in enumerate(patterns))
    for number, canary in enumerate(policy.canaries):
        for at, text in enumerate(canary.never_in):
            yield PolicyEntry("never_in", f"canaries[{number}].never_in[{at}]", text)
    for key in ("outputs", "databases"):
        yield from (PolicyEntry(key, f"{key}.{name}", name) for name in getattr(policy, key))
