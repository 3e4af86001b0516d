"""The overview of a run: its verdict, and what it broke, ran, changed and contacted.

The TUI and the HTML export both draw a `RunOverview`. All of its text is safe to print on a terminal.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

from msgspec import structs

from tracewake.policy._activity.changes import ChangedFile, ChangeIndex, ChangeKind
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.model import Command, ToolCall
from tracewake.policy._activity.patches import file_patch
from tracewake.policy._activity.path_kinds import PathClassifier, PathKind
from tracewake.policy._activity.summary import contacted, is_contact
from tracewake.policy._config.loader import Policy
from tracewake.policy._judging.answers import answer_lines
from tracewake.policy._judging.attribution import Attribution
from tracewake.policy._judging.finding import Finding
from tracewake.policy._judging.rules import EventRuling
from tracewake.policy._judging.verdict import Layer, LayerVerdict, Review, Violation
from tracewake.policy._reporting.describe import failure, some
from tracewake.policy._reporting.headline import ReasonRow, VerdictHeadline, failed_checks, verdict_headline
from tracewake.policy._reporting.limits import untraced_groups
from tracewake.policy._reporting.rerun_text import rerun_departures, rerun_summary
from tracewake.policy._reporting.rule_advice import describe_edits, edits_to_allow
from tracewake.policy._reporting.summary_rows import COUNTED_KINDS, FEW_FILES
from tracewake.policy._reporting.violation_groups import ViolationGroup, group_violations, groups_by_source
from tracewake.records import Event, Operation, Record
from tracewake.records._support.text import decode, plural, printable, truncate

_STATUSES = {
    ChangeKind.MODIFIED: "changed",
    ChangeKind.RENAMED: "renamed",
    ChangeKind.MODE_CHANGED: "mode",
    ChangeKind.DELETED: "deleted",
    ChangeKind.CREATED: "created",
    ChangeKind.TRANSIENT: "removed",
}
"""In the order in which the files are listed."""
_NETWORK = frozenset({Operation.CONNECT, Operation.SEND})
_MAX_CAUSES_LOOKED_UP = 200
_MAX_TEXT = 4000
_CACHED_FILES = 1 << 12


class RunJudge(Protocol):
    """What the overview reads from a `Judge`, which this subpackage may not import."""

    record: Record
    policy: Policy
    calls: CallIndex
    attribution: Attribution
    judged: int
    violations: list[Violation]
    final: Review | None

    def ruling(self, event: Event) -> EventRuling: ...

    def verdicts(self, seq: int) -> dict[Layer, LayerVerdict]: ...


@dataclass(frozen=True, eq=False)
class CallRow:
    """A tool call, or a command that belongs to none."""

    source: ToolCall | Command
    label: str
    """The tool's name, or the harness's phase. Empty for a plain command."""
    text: str
    exit_code: int | None
    failed: bool
    seconds: float | None
    """None if it has not ended, or if its end is not known."""
    _builder: "OverviewBuilder" = field(repr=False)

    @property
    def seq(self) -> int:
        return self.source.seq

    @property
    def title(self) -> str:
        return f"{self.label} {self.text}".strip()

    @property
    def script(self) -> str:
        """Like `text`, but a shell command keeps its lines. Not escaped for printing."""
        source = self.source
        return truncate(
            (source.text if isinstance(source, Command) else source.command) or self.text, _MAX_TEXT
        )

    @property
    def is_shell(self) -> bool:
        return isinstance(self.source, Command) or self.source.command is not None

    @property
    def is_script(self) -> bool:
        """True for the script or agent whose commands have rows of their own."""
        return isinstance(self.source, Command) and (self.source.is_script or self.source.is_agent)

    @property
    def is_whole_step(self) -> bool:
        return isinstance(self.source, Command) and self.source.parent is None

    @cached_property
    def effects(self) -> dict[str, list[str]]:
        """By verb, such as `changed`, the names of its files and addresses. Internal files are left out."""
        return self._builder.effects_of(self.source)

    def files(self) -> "FileListing":
        return self._builder.files(self.source)

    @property
    def effects_text(self) -> str:
        """The effects on one line, as in `changed calc.py, deleted 3 files`. Reads only if that is all."""
        nouns = {"contacted": "addresses"}
        parts = (
            f"{verb} {f'{len(names):,} ' + nouns.get(verb, 'files') if names[1:] else names[0]}"
            for verb, names in self.effects.items()
            if verb != "read" or len(self.effects) == 1
        )
        return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class ViolationRow:
    group: ViolationGroup
    causes: tuple[CallRow, ...]
    """The tool calls or commands at fault. Empty if that cannot be told."""
    inferred: bool
    """True if only time links a violation to its tool call."""
    _judge: RunJudge = field(repr=False)

    @cached_property
    def advice(self) -> str:
        """The edit that would allow it, as in `add "build/**" to "write"`, or "" if there is none."""
        policy = self._judge.policy
        return describe_edits(edits_to_allow(self._judge.record, policy, self.group.violations), policy)


@dataclass(frozen=True, eq=False)
class FileRow:
    change: ChangedFile
    """For a file that was made and then removed, this describes the removal."""
    name: str
    status: str
    is_transient: bool
    is_violation: bool
    _builder: "OverviewBuilder" = field(repr=False)

    @property
    def lines(self) -> tuple[int, int] | None:
        """The lines added and removed. None for a binary file, or if a content was not kept."""
        return self._builder.count_lines(self.change)


class FoldedFiles(NamedTuple):
    """The files of one internal kind, such as caches, which are shown as one line."""

    title: str
    folders: str
    files: Sequence[FileRow]


class FileListing(NamedTuple):
    """The changed files of a run or of one call. A file with a violation is never folded."""

    changed: Sequence[FileRow] = ()
    """The workspace's files first, and those in crowded directories last."""
    transient: Sequence[FileRow] = ()
    """The files that were made and then removed."""
    folded: Sequence[FoldedFiles] = ()


@dataclass
class HostRow:
    address: str
    first: Event
    is_violation: bool = False
    attempts: int = 0
    failure: str | None = None
    """The errno, if no attempt got through."""
    cause: CallRow | None = None
    """The tool call or command that made the first attempt."""


@dataclass(frozen=True)
class RunOverview:
    headline: VerdictHeadline
    findings: Sequence[Finding] = ()
    """Their text is not escaped. They are known only once the run has ended."""
    reasons: Sequence[ReasonRow] = ()
    violations: Sequence[ViolationRow] = ()
    calls: Sequence[CallRow] = ()
    has_tool_calls: bool = False
    files: FileListing = field(default_factory=FileListing)
    hosts: Sequence[HostRow] = ()
    warnings: Sequence[str] = ()
    """About the policy, and about changes that untraced programs made during the run."""
    untraced: Sequence[str] = ()
    """What the verdict on a wrapped container does not cover."""
    answers: Sequence[str] = ()
    """What a person allowed or denied under --ask."""


def build_overview(judge: RunJudge) -> RunOverview:
    """The overview of a record that `judge` has judged to its end."""
    builder = OverviewBuilder(judge, ChangeIndex.of(judge.record))
    builder.feed(judge.record.events)
    return builder.build()


class OverviewBuilder:
    """Builds the overview of the events so far. Feed it each event after the judge and `changes` had it."""

    def __init__(self, judge: RunJudge, changes: ChangeIndex) -> None:
        self._judge, self._changes, self._record = judge, changes, judge.record
        self._classifier = PathClassifier(judge.record)
        self._hosts: dict[bytes, HostRow] = {}
        self._classify = lru_cache(_CACHED_FILES)(self._classifier.classify)
        self.count_lines = lru_cache(_CACHED_FILES)(self._count_lines)

    def feed(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.operation in _NETWORK and is_contact(event):
                self._add_contact(event)

    def build(self) -> RunOverview:
        judge, review = self._judge, self._judge.final
        groups = group_violations(self._record, list(judge.violations))
        if review:  # As in the text review, a group that a few calls share becomes one for each.
            parts = groups_by_source(self._record, groups).values()
            groups = sorted((group for same in parts for group in same), key=lambda group: group.seq)
        layers = review.layers if review else judge.verdicts(judge.judged)
        violations = list(map(self._violation_row, groups))
        return RunOverview(
            verdict_headline(layers, groups, review),
            review.findings if review else (),
            failed_checks(layers),
            violations,
            self._calls({cause.source for row in violations for cause in row.causes}),
            bool(judge.calls.tool_calls),
            self.files(),
            self._host_rows(),
            list(map(printable, self._warnings(review))) if review else (),
            self._untraced(review) if review else (),
            answer_lines(review.answers) if review else (),
        )

    def cause_of(self, event: Event) -> CallRow | None:
        source = self._judge.calls.cause_of(event).source
        return self.call_row(source) if source else None

    def call_row(self, source: ToolCall | Command, label: str = "") -> CallRow:
        if isinstance(source, Command):
            text, failed = source.text, bool(source.exit_code)
        else:
            names = ", ".join(self._classifier.name(decode(path)) for path in source.paths)
            text, label = source.command or names or source.subject, source.tool
            failed = bool(source.exit_code) or source.ok is False
        seconds = None if source.ended is None else max(source.ended - source.started, 0)
        label, text = (printable(truncate(it, _MAX_TEXT)) for it in (label, text))
        return CallRow(source, label, text, source.exit_code, failed, seconds, self)

    def effects_of(self, source: ToolCall | Command) -> dict[str, list[str]]:
        def own(paths: Iterable[str]) -> list[str]:
            return [self._name(path) for path in paths if self._classify(path)[0] not in COUNTED_KINDS]

        def is_worth_naming(path: str) -> bool:
            """Every program reads its libraries and settings, so most reads say nothing about it."""
            return path in forbidden or self._classify(path)[0] is PathKind.WORKSPACE

        forbidden = {violation.path for violation in list(self._judge.violations)}
        summary = self._judge.calls.summary_of(source)
        effects = {
            "changed": own(summary.files_changed),
            "deleted": own(summary.files_deleted),
            "contacted": list(map(self._name, summary.addresses_contacted)),
            "read": [self._name(path) for path in summary.files_read if is_worth_naming(path)],
        }
        if isinstance(source, Command) and source.is_agent and self._judge.calls.tool_calls:
            effects = {"contacted": effects["contacted"]}  # Its files are mostly those of its built-in tools.
        return {verb: names for verb, names in effects.items() if names}

    def files(self, source: ToolCall | Command | None = None) -> FileListing:
        """The files that one call or command changed. By default, all that are charged to the agent."""
        forbidden = {violation.finding.path for violation in list(self._judge.violations)}
        listed: list[FileRow] = []
        folded: dict[PathKind, list[tuple[str, FileRow]]] = defaultdict(list)
        for change in self._changes.changes(self._selector(source)):
            row = self._file_row(
                change, is_violation=not forbidden.isdisjoint((change.path, change.old_path))
            )
            kind, folder = self._classify(decode(change.path))
            if kind not in COUNTED_KINDS and row.is_transient and change.last.operation is Operation.RENAME:
                kind = PathKind.TEMPORARY  # Editors save a file by writing a draft and renaming it.
            if kind in COUNTED_KINDS and not row.is_violation:
                folded[kind].append((folder, row))
            else:
                listed.append(row)
        return FileListing(
            _own_files_first([row for row in listed if not row.is_transient]),
            [row for row in listed if row.is_transient],
            [_fold(title, folded[kind]) for kind, title in COUNTED_KINDS.items() if kind in folded],
        )

    def _selector(self, source: ToolCall | Command | None) -> Callable[[Event], bool] | None:
        if source:
            return self._judge.calls.selector(source)
        if any(step.duty for step in self._record.steps()):
            return lambda event: not self._judge.ruling(event).uncharged
        return None

    def _name(self, path: str) -> str:
        return printable(self._classifier.name(path))

    def _file_row(self, change: ChangedFile, *, is_violation: bool) -> FileRow:
        name, status = self._name(decode(change.path)), _STATUSES[change.kind]
        if change.kind is ChangeKind.RENAMED:
            name = f"{self._name(decode(change.old_path))} → {name}"
        if is_transient := change.kind is ChangeKind.TRANSIENT:
            last = self._changes.history.state_at(change.path, change.last.seq)
            change = structs.replace(change, kind=ChangeKind.DELETED, before=last.file, exact=last.exact)
        return FileRow(change, name, status, is_transient, is_violation, self)

    def _count_lines(self, change: ChangedFile) -> tuple[int, int] | None:
        patch = file_patch(self._record, change)
        return (patch.added, patch.removed) if patch.header and not patch.binary else None

    def _violation_row(self, group: ViolationGroup) -> ViolationRow:
        first = group.violations[:_MAX_CAUSES_LOOKED_UP]
        causes = [self._judge.calls.cause_of(violation.event) for violation in first]
        sources = filter(None, dict.fromkeys(cause.source for cause in causes))
        is_inferred = any(cause.inferred for cause in causes)
        return ViolationRow(group, tuple(map(self.call_row, sources)), is_inferred, self._judge)

    def _calls(self, at_fault: set[ToolCall | Command]) -> list[CallRow]:
        """Beside tool calls, a command that the agent ran for itself is listed only if it is at fault."""
        calls, commands = self._judge.calls.tool_calls, self._judge.calls.commands
        phases = {step.step: step.duty for step in self._record.steps() if step.duty}
        rows = list(map(self.call_row, calls))
        for command in commands:
            is_harness = command.seq < self._judge.attribution.handed_over_at(command.step)
            phase = phases.get(command.step, "") if is_harness else ""
            is_detail = command.parent is not None and bool(calls or phase)
            if command.tool_call is None and (command in at_fault or not is_detail):
                rows.append(self.call_row(command, phase))
        return sorted(rows, key=lambda row: row.seq)

    def _add_contact(self, event: Event) -> None:
        if event.path is None or (ruling := self._judge.ruling(event)).uncharged:
            return
        if (host := self._hosts.get(name := contacted(event))) is None:
            host = self._hosts[name] = HostRow(self._name(decode(name)), event)
        if event.errno in (None, "EINPROGRESS"):
            host.failure = None
        elif not host.attempts:
            host.failure = failure(event)
        host.attempts += 1
        host.is_violation |= not ruling.permitted

    def _host_rows(self) -> list[HostRow]:
        """Forbidden addresses come first, and Unix sockets last."""
        rows = [replace(host, cause=self.cause_of(host.first)) for host in self._hosts.values()]
        return sorted(rows, key=lambda row: (not row.is_violation, (row.first.path or b"")[:1] in b"/@"))

    def _untraced(self, review: Review) -> list[str]:
        groups = untraced_groups(review, self._record.workspace)
        return [f"{group.label}: {item}" for group in groups for item in group.items]

    def _warnings(self, review: Review) -> Iterator[str]:
        if rerun := self._judge.calls.reported.rerun:
            yield rerun_summary(rerun)
            yield from ("; ".join(" ".join(it.split()) for it in lines) for lines in rerun_departures(rerun))
        yield from review.warnings
        for change in review.unattributed if review.untraced is None else ():
            yield f"{change.describe(self._record.workspace)}, and no traced program did it"
        if review.violations_omitted:
            yield f"the list leaves out {plural(review.violations_omitted, 'more violation')}"


def _own_files_first(rows: list[FileRow]) -> list[FileRow]:
    """Build output would hide edited sources, so a crowded directory comes after the others."""
    sizes = Counter(row.name.partition("/")[0] for row in rows if row.change.kind is ChangeKind.CREATED)
    kinds = list(_STATUSES)

    def order(row: FileRow) -> tuple[object, ...]:
        is_new = row.change.kind is ChangeKind.CREATED
        crowd = max(sizes[row.name.partition("/")[0]] * is_new, FEW_FILES)
        return crowd, row.name.startswith(("/", "~/")), kinds.index(row.change.kind), row.name

    return sorted(rows, key=order)


def _fold(title: str, files: list[tuple[str, FileRow]]) -> FoldedFiles:
    sizes = Counter(folder for folder, _ in files)
    folders = sorted(sizes, key=lambda folder: (-sizes[folder], len(folder)))
    names = some((printable(folder) or "the workspace" for folder in folders), 1 if folders[2:] else 2)
    return FoldedFiles(title, names, [row for _, row in files])
