"""What differs between the overviews of two runs. All text here is safe to print."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeVar

from msgspec import structs

from tracewake.policy._activity.changes import ChangeKind, same_content
from tracewake.policy._activity.patches import FilePatch, file_patch
from tracewake.policy._judging.finding import Finding
from tracewake.policy._judging.verdict import Layer, LayerVerdict, Violation
from tracewake.policy._reporting.describe import verb
from tracewake.policy._reporting.overview import CallRow, FileRow, HostRow, RunOverview
from tracewake.policy._reporting.varying_names import VaryingNames
from tracewake.records import Record, RecordError
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import decode, encode, printable, short

_MAX_MASKED_BYTES = 256 << 10
T = TypeVar("T")


class DifferenceKind(StrEnum):
    VERDICT = "verdict"
    FINDING = "finding"
    VIOLATION = "violation"
    FILE = "file"
    COMMAND = "command"
    HOST = "host"


@dataclass(frozen=True)
class ComparedRun:
    record: Record
    layers: dict[Layer, LayerVerdict]
    overview: RunOverview
    names: VaryingNames


class DifferenceSide(NamedTuple):
    """What one run has, as in `exit 1`, and the event that shows it."""

    text: str
    seq: int | None
    row: FileRow | CallRow | LayerVerdict | None = None


class RunDifference(NamedTuple):
    kind: DifferenceKind
    subject: str
    sides: tuple[DifferenceSide | None, DifferenceSide | None]
    """None for the run that does not have it."""


def compare_runs(left: ComparedRun, right: ComparedRun) -> list[RunDifference]:
    """Order, times, output, and internal files such as caches are not compared."""
    runs = left, right

    def differences(
        kind: DifferenceKind,
        rows: Callable[[ComparedRun], Sequence[T]],
        subject: Callable[[ComparedRun, T], str],
        side: Callable[[T], DifferenceSide],
        differ: Callable[[T, T], bool] = lambda one, other: False,
    ) -> Iterator[RunDifference]:
        named = [[(subject(run, row), row) for row in rows(run)] for run in runs]
        for name, one, other in _paired(named[0], named[1], left.names, right.names):
            sides = None if one is None else side(one), None if other is None else side(other)
            if one is None or other is None or side(one).text != side(other).text or differ(one, other):
                yield RunDifference(kind, name, sides)

    def contents_differ(one: FileRow, other: FileRow) -> bool:
        return not _same_result(runs, _result(one), _result(other))

    return [
        *_verdicts(left, right),
        *differences(
            DifferenceKind.FINDING, lambda run: run.overview.findings, _finding_subject, _finding_side
        ),
        *differences(DifferenceKind.VIOLATION, _violations, _violation_subject, _violation_side),
        *differences(DifferenceKind.FILE, _files, lambda _, row: row.name, _file_side, contents_differ),
        *differences(DifferenceKind.COMMAND, lambda run: run.overview.calls, _call_subject, _call_side),
        *differences(
            DifferenceKind.HOST, lambda run: run.overview.hosts, lambda _, it: it.address, _host_side
        ),
    ]


def count_unkept(run: ComparedRun) -> int:
    """The number of changed files that can be compared only by their size."""
    return sum(file is not None and _is_unkept(file) for file in map(_result, _files(run)))


def difference_patch(left: Record, right: Record, difference: RunDifference) -> FilePatch:
    """The diff from the first run's file to the second's or, if only one run changed it, that change."""
    one, other = (it.row if it and isinstance(it.row, FileRow) else None for it in difference.sides)
    if one and other:
        old, new = _result(one), _result(other)
        old = old and structs.replace(old, path=other.change.path)
        return file_patch(
            right, structs.replace(other.change, kind=ChangeKind.MODIFIED, before=old, after=new), left
        )
    return file_patch(left, one.change) if one else file_patch(right, other.change) if other else FilePatch()


def _paired(
    left: Sequence[tuple[str, T]], right: Sequence[tuple[str, T]], one: VaryingNames, other: VaryingNames
) -> Iterator[tuple[str, T | None, T | None]]:
    """Pair rows of the same name in order, and then those whose masked names are the same."""
    partners: dict[int, int] = {}
    for left_key, right_key in ((str, str), (one.mask, other.mask)):
        free: dict[str, deque[int]] = defaultdict(deque)
        for index in sorted(set(range(len(right))) - set(partners.values())):
            free[right_key(right[index][0])].append(index)
        for index, (name, _) in enumerate(left):
            if index not in partners and (waiting := free.get(left_key(name))):
                partners[index] = waiting.popleft()
    for index, (name, row) in enumerate(left):
        yield name, row, right[partners[index]][1] if index in partners else None
    for index in sorted(set(range(len(right))) - set(partners.values())):
        yield right[index][0], None, right[index][1]


def _verdicts(left: ComparedRun, right: ComparedRun) -> Iterator[RunDifference]:
    for layer in (Layer.OVERALL, *list(Layer)[:-1]):
        one, other = (
            DifferenceSide(_state_word(layer, it), it.seq, it)
            for it in (left.layers[layer], right.layers[layer])
        )
        reasons = [
            {run.names.mask(it.text) for it in run.overview.reasons if it.layer is layer}
            for run in (left, right)
        ]
        if one.text != other.text or reasons[0] != reasons[1]:
            yield RunDifference(DifferenceKind.VERDICT, str(layer), (one, other))


def _state_word(layer: Layer, verdict: LayerVerdict) -> str:
    return "valid" if layer is Layer.EVIDENCE and verdict.passed else str(verdict.state)


def _finding_subject(run: ComparedRun, finding: Finding) -> str:
    return printable(finding.summary)


def _finding_side(finding: Finding) -> DifferenceSide:
    return DifferenceSide(str(finding.severity), finding.seq)


def _violations(run: ComparedRun) -> list[Violation]:
    """The first violation of each rule at each path."""
    first: dict[object, Violation] = {}
    for violation in (it for row in run.overview.violations for it in row.group.violations):
        first.setdefault((violation.finding.rule, violation.path), violation)
    return list(first.values())


def _violation_subject(run: ComparedRun, violation: Violation) -> str:
    path = short(encode(violation.path), run.record.workspace)
    return f"{printable(violation.event.program)} {verb(violation.event)} {path}"


def _violation_side(violation: Violation) -> DifferenceSide:
    return DifferenceSide("forbidden", violation.seq)


def _files(run: ComparedRun) -> list[FileRow]:
    return [*run.overview.files.changed, *run.overview.files.transient]


def _file_side(row: FileRow) -> DifferenceSide:
    return DifferenceSide("made, removed" if row.is_transient else row.status, row.change.last.seq, row)


def _result(row: FileRow) -> FileState | None:
    """What the run left or, for a file that it made and removed, what that held."""
    return row.change.before if row.is_transient else row.change.after


def _is_unkept(file: FileState) -> bool:
    is_empty = same_content(file, FileState(file.path, FileKind.FILE))
    return file.kind is FileKind.FILE and file.digest is None and not is_empty


def _same_result(runs: Sequence[ComparedRun], one: FileState | None, other: FileState | None) -> bool:
    if one is None or other is None:
        return one is other
    if _is_unkept(one) or _is_unkept(other):
        return one.size == other.size or not (one.size and other.size)
    if (one.mode ^ other.mode) & 0o100:
        return False
    if same_content(one, other):
        return True
    texts = []
    for run, file in zip(runs, (one, other), strict=True):
        with suppress(RecordError):
            is_small = file.size <= _MAX_MASKED_BYTES
            if isinstance(content := file.link or (is_small and run.record.content(file)), bytes):
                texts.append(run.names.mask(decode(content)))
    return len(texts) == 2 and texts[0] == texts[1]


def _call_subject(run: ComparedRun, row: CallRow) -> str:
    return row.title


def _call_side(row: CallRow) -> DifferenceSide:
    text = f"exit {row.exit_code}" if row.exit_code is not None else "failed" if row.failed else "ran"
    return DifferenceSide(text, row.seq, row)


def _host_side(row: HostRow) -> DifferenceSide:
    return DifferenceSide(row.failure or "contacted", row.first.seq)
