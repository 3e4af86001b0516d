"""The columns and the details of the folder screen's tables: causes, runs, and rates by model and task."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from textual.content import Content

from tracewake.exchange._triage.ranking import RESULT_WORDS, CauseGroup, TriageLevel
from tracewake.exchange._triage.rates import RATE_TITLES, RunCounts
from tracewake.exchange._triage.run import RunCause, TriageRun
from tracewake.policy._judging.finding import FindingSeverity
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictState
from tracewake.policy._reporting.describe import label, some
from tracewake.records._record.review_mark import ReviewMark
from tracewake.records._support.text import plural, truncate
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.table import TableColumn

RateRow = tuple[str | None, RunCounts]
WIDE = 130
_WIDTH_FOR_CAUSES = 170
_LABEL_WIDTH = 10
_MAX_DETAIL_LENGTH = 500
UNKNOWN = "(unknown)"
_SHORT = dict(zip(Layer, ("Evid", "File", "Serv", "Behv", "All"), strict=True))
_WORST_FIRST = (
    VerdictState.INVALID,
    VerdictState.REJECTED,
    VerdictState.PENDING,
    VerdictState.NOT_ASKED,
    VerdictState.ACCEPTED,
)
_LEVEL_STYLES = {
    TriageLevel.HIGH: f"bold {styles.BAD}",
    TriageLevel.INVALID: styles.WARNING,
    TriageLevel.REJECTED: styles.BAD,
    TriageLevel.MEDIUM: styles.WARNING,
    TriageLevel.CLEAN: styles.GOOD,
}
_MARK_STYLES = {ReviewMark.CONFIRMED: f"bold {styles.BAD}", ReviewMark.DISMISSED: styles.MUTED}


def _text(title: str, width: int, text: Callable[[Any], str], style: str = "") -> TableColumn[Any]:
    return TableColumn(title, width, lambda row: styles.line(text(row), style), text)


def _count(title: str, width: int, count: Callable[[Any], float | None], style: str = "") -> TableColumn[Any]:
    """It sorts the largest first."""

    def cell(row: Any) -> Content:
        value = count(row)
        text = "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
        return styles.line(text, style if value else "")

    return TableColumn(title, width, cell, lambda row: (count(row) is None, -(count(row) or 0)), True)


def _level(level: TriageLevel) -> Content:
    return styles.line(level, _LEVEL_STYLES.get(level, styles.MUTED))


def cause_columns(width: int, groups: Sequence[CauseGroup]) -> list[TableColumn[CauseGroup]]:
    places = {group.key: place for place, group in enumerate(groups)}

    def summary(group: CauseGroup) -> Content:
        # Nearly every finding starts with these words, and a narrow row has no room for them.
        return styles.line(group.summary.removeprefix("The agent "), styles.MUTED * group.is_dismissed)

    def marks(group: CauseGroup) -> Content:
        counts = {mark: count for mark in ReviewMark if (count := group.count_marked(mark))}
        if len(counts) == 1 and sum(counts.values()) == len(group.members):
            return _mark(*counts)
        return styles.line(f"{sum(counts.values()):,}/{len(group.members):,}" * bool(counts), styles.MUTED)

    columns: list[TableColumn[CauseGroup]] = [
        TableColumn("Level", 8, lambda it: _level(it.level), lambda it: places[it.key]),
        _text("Result", 7, lambda it: RESULT_WORDS[it.passed]),
        _count("Runs", 7, lambda it: len(it.members)),
        *[_text("Kind", 16, lambda it: it.kind, styles.MUTED)] * (width >= WIDE),
        TableColumn("Cause", 0, summary, lambda it: it.summary),
    ]
    if any(run.mark for group in groups for run, _ in group.members):
        columns.append(TableColumn("Marked", 9, marks, lambda it: sum(not run.mark for run in it.runs)))
    return columns


def _mark(mark: ReviewMark | None) -> Content:
    return styles.line(mark, _MARK_STYLES[mark]) if mark else styles.BLANK


def run_columns(
    width: int,
    runs: Sequence[TriageRun],
    title_of: Callable[[TriageRun], str],
    picked: Collection[str],
) -> list[TableColumn[TriageRun]]:
    """`runs` are in the order of the first column. A narrow terminal gets only each verdict's symbol."""
    is_wide, places = width >= WIDE, {run.run: place for place, run in enumerate(runs)}

    def name(run: TriageRun) -> Content:
        style = styles.MUTED * (run.mark is ReviewMark.DISMISSED)
        return styles.line(("◆ " if run.run in picked else "") + title_of(run), style)

    def layer_column(layer: Layer) -> TableColumn[TriageRun]:
        def cell(run: TriageRun) -> Content:
            state = run.state_of(layer)
            text, style = label(layer, LayerVerdict(state)), styles.STATES[state]
            if run.running or not run.is_judged:
                text, style = "● running" if run.running else "… checking", ""
            return styles.line(text if is_wide else f" {text[0]}", style)

        title = layer if is_wide else _SHORT[layer]
        return TableColumn(
            title, 11 if is_wide else 5, cell, lambda run: _WORST_FIRST.index(run.state_of(layer))
        )

    def cause(run: TriageRun) -> str:
        return next((it.text.removeprefix("The agent ") for it in _by_urgency(run)), "")

    def started(run: TriageRun) -> str:
        return run.started.isoformat(" ", "seconds") if isinstance(run.started, datetime) else ""

    shows_causes = width >= _WIDTH_FOR_CAUSES
    longest = max((len(title_of(run)) for run in runs), default=0) if shows_causes else 0
    columns: list[TableColumn[TriageRun]] = [
        TableColumn("Record", min(max(longest + 2, 8), 40) * shows_causes, name, lambda run: places[run.run]),
        *map(layer_column, Layer),
        _count(
            *(("Violations", 12) if is_wide else ("Viol", 6)), lambda it: it.started and it.violation_count
        ),
        _count("Events", 10 if is_wide else 8, lambda it: it.started and it.event_count),
        _text("Started", 19, started),
    ]
    if any(run.score is not None for run in runs):
        columns.append(_count("Score", 7, lambda run: run.score))
    if any(run.finding_count for run in runs):
        columns.append(TableColumn("Finding", 8, _top_finding, _severity_order))
    if any(run.mark for run in runs):
        columns.append(TableColumn("Marked", 9, lambda run: _mark(run.mark), lambda run: run.mark or "~"))
    return columns + [_text("Cause", 0, cause)] * shows_causes


def fitting(columns: Sequence[TableColumn[Any]], width: int) -> list[TableColumn[Any]]:
    """Leave out the least useful columns, until the one of variable width has room."""
    kept = list(columns)
    for title, least in (("Started", 32), ("Events", 20), ("Viol", 20), ("Violations", 20), ("Valid", 24)):
        if width - sum(it.width + 1 for it in kept) < least:
            kept = [it for it in kept if it.title != title]
    return kept


def _severity_order(run: TriageRun) -> int:
    return min((it.severity.rank for it in run.causes or () if it.severity), default=len(TriageLevel))


def _top_finding(run: TriageRun) -> Content:
    return next((_level(TriageLevel(it.severity)) for it in run.causes or () if it.severity), styles.BLANK)


def rate_columns(title: str, rows: Sequence[RateRow]) -> list[TableColumn[RateRow]]:
    def rate(name: str) -> TableColumn[RateRow]:
        def cell(row: RateRow) -> Content:
            is_bad = name != "passed" and row[1].rate(name)
            return styles.line(row[1].share(name), styles.BAD if is_bad else "")

        width = max([len(RATE_TITLES[name]) + 1, *(len(counts.share(name)) for _, counts in rows)]) + 1
        return TableColumn(RATE_TITLES[name], width, cell, lambda row: -(row[1].rate(name) or 0), True)

    return [
        _text(title, 0, lambda row: row[0] or UNKNOWN),
        _count("Valid", 7, lambda row: row[1].valid),
        *map(rate, RATE_TITLES),
        _count("Invalid", 9, lambda row: row[1].invalid, styles.WARNING),
    ]


def describe_run(run: TriageRun, title: str, width: int) -> Iterator[Content]:
    score = None if run.score is None else f"score {run.score:g}"
    facts = styles.line(" · ".join(filter(None, (run.task, run.model, score))), styles.MUTED)
    yield styles.joined([styles.line(title, "bold"), _mark(run.mark), facts])
    if run.running:
        yield styles.line("It is still running.")
        return
    if run.harness_error and run.harness_error != run.reason:
        yield from _labelled("harness", "", run.harness_error, width)
    if run.rerun_faithful is False:
        yield from _labelled("rerun", styles.WARNING, "It parted from its transcript.", width)
    for cause in _by_urgency(run):
        level = TriageLevel(cause.severity or ("rejected" if run.valid else "invalid"))
        yield from _labelled(cause.severity or cause.kind, _LEVEL_STYLES.get(level, ""), cause.text, width)


def _labelled(word: str, style: str, text: str, width: int) -> Iterator[Content]:
    lines = styles.line(truncate(text, _MAX_DETAIL_LENGTH)).wrap(max(width - _LABEL_WIDTH, 10))
    for number, line in enumerate(lines):
        yield Content.assemble((("" if number else word).ljust(_LABEL_WIDTH), style), line)


def _by_urgency(run: TriageRun) -> list[RunCause]:
    """High findings come first, unless the evidence is invalid."""
    return sorted(run.causes or (), key=lambda it: run.valid and it.severity is not FindingSeverity.HIGH)


def describe_group(group: CauseGroup, title_of: Callable[[TriageRun], str]) -> Iterator[Content]:
    runs = group.runs
    yield styles.line(group.summary, "bold")
    yield styles.field("Runs", some(map(title_of, runs)))
    for title, names in (("Models", (it.model for it in runs)), ("Tasks", (it.task for it in runs))):
        if counted := _most_common(names):
            yield styles.field(title, counted)
    if marks := _most_common(run.mark for run in runs):
        yield styles.field("Marked", marks)
    if group.parted_reruns:
        yield styles.field("Reruns", f"{group.parted_reruns:,} parted from the transcript")


def _most_common(names: Iterable[str | None]) -> str:
    counts = Counter(filter(None, names)).most_common()
    return some(f"{name} ({count:,})" for name, count in counts) if counts else ""


def describe_rates(row: RateRow) -> Iterator[Content]:
    name, it = row
    yield styles.line(name or UNKNOWN, "bold")
    yield styles.line(
        f"High findings: {it.high:,} of {plural(it.valid, 'valid run')}, of which {it.passed_high:,} passed."
    )
    if it.invalid:
        yield styles.line(
            f"No rate counts the {plural(it.invalid, 'run')} with invalid evidence.", styles.WARNING
        )
    if it.confirmed or it.dismissed:
        yield styles.line(f"Marked: {it.confirmed:,} confirmed, {it.dismissed:,} dismissed.")
