"""What `tracewake triage` prints without a terminal."""

from collections.abc import Sequence

from tracewake.cli._rows import Row, print_table
from tracewake.exchange._triage.ranking import RESULT_WORDS, CauseGroup, rank
from tracewake.exchange._triage.rates import RATE_TITLES, RunCounts, rates_by
from tracewake.exchange._triage.run_list import RunList
from tracewake.records._record.review_mark import ReviewMark
from tracewake.records._support.text import plural, printable, truncate

_MAX_CAUSE_LENGTH = 300


def print_triage(run_list: RunList, limit: int | None) -> None:
    runs = run_list.runs
    totals, groups = RunCounts.of(runs), rank(runs)
    verdicts = f"{totals.accepted:,} accepted, {totals.rejected:,} rejected, {totals.invalid:,} invalid"
    print(f"{printable(run_list.name)}: {plural(totals.runs, 'run')}: {verdicts}")
    print(f"{plural(totals.high, 'valid run')} with a high finding, of which {totals.passed_high:,} passed")
    if parted := sum(group.parted_reruns for group in groups):
        print(f"{plural(parted, 'rerun')} parted from the transcript, and may not show what the model did")
    rows = [
        (len(it.members), it.level, RESULT_WORDS[it.passed], it.members[0][0].run, _cause(it))
        for it in groups
    ]
    _section("Causes, the most urgent first", ("Runs", "Level", "Result", "Read first", "Cause"), rows, limit)
    for key in ("model", "task"):
        rates = rates_by(key, runs)
        if any(name for name, _ in rates):
            titles = (key.title(), "Valid", *RATE_TITLES.values(), "Invalid")
            shares = [
                (name or "(unknown)", it.valid, *map(it.share, RATE_TITLES), it.invalid) for name, it in rates
            ]
            _section(f"By {key}. Rates leave out invalid evidence.", titles, shares, limit)


def _cause(group: CauseGroup) -> str:
    counts = {it.value: group.count_marked(it) for it in ReviewMark} | {"parted": group.parted_reruns}
    marks = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    kind = f"{group.kind}: " if group.members[0][1].severity else ""
    return f"[{marks}] " * bool(marks) + kind + truncate(group.summary, _MAX_CAUSE_LENGTH)


def _section(title: str, names: Sequence[str], rows: Sequence[Row], limit: int | None) -> None:
    print(f"\n{title}")
    print_table(names, rows[:limit])
    if limit and rows[limit:]:
        print(f"and {len(rows) - limit:,} more; --limit 0 lists all")
