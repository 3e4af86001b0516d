"""The journal view: requests to the fake service and database commits, each with its ruling."""

from collections.abc import Iterator

from textual.content import Content

from tracewake.policy._judging.databases import CommitRuling
from tracewake.policy._judging.rules import EventRuling
from tracewake.policy._judging.service import RequestRuling
from tracewake.policy._reporting.describe import describe_rule, sentence
from tracewake.records import Event, Operation
from tracewake.records._format.model import JournalEntry, RequestCompleteness
from tracewake.records._support.text import decode, encode, printable, short, size
from tracewake.tui._model.playhead import Playhead
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.rows import NumberedRows

_ROW_STYLES = {"-": styles.BAD, "+": styles.GOOD, "!": styles.WARNING}


class JournalView(NumberedRows):
    TITLE = "Journal"
    EMPTY = "Nothing was sent to the service."

    def __init__(self, playhead: Playhead) -> None:
        super().__init__(playhead)
        self._merged: list[int | CommitRuling] = []

    def count(self) -> int:
        return len(self.session.record.journal) + len(self.session.judge.commits.journal)

    def seq_of(self, key: int) -> int:
        return self._seq(self._item(key))

    def describe(self, key: int) -> Iterator[Content]:
        item = self._item(key)
        return describe_request(self.playhead, item) if isinstance(item, int) else self._describe(item.event)

    def row(self, key: int, width: int) -> Content:
        item = self._item(key)
        return self._request_row(item, width) if isinstance(item, int) else self._commit_row(item, width)

    def _item(self, key: int) -> int | CommitRuling:
        """The row's request number, or its database commit or snapshot."""
        commits = self.session.judge.commits.journal
        if not commits:
            return key
        if len(self._merged) != self.count():
            items: list[int | CommitRuling] = [*range(len(self.session.record.journal)), *commits]
            self._merged = sorted(items, key=self._seq)
        return self._merged[min(key, len(self._merged) - 1)]

    def _seq(self, item: int | CommitRuling) -> int:
        entry = self.session.record.journal.get(item) if isinstance(item, int) else item.event
        return entry.seq if entry else self.session.total

    def _describe(self, event: Event) -> Iterator[Content]:
        workspace = self.playhead.record.workspace
        yield styles.line(f"{sentence(event, workspace)}.", "bold")
        if not self.session.failure:
            yield from describe_ruling(self.session.ruling(event), workspace)
        yield from describe_commit(self.playhead, event)

    def _commit_row(self, commit: CommitRuling, width: int) -> Content:
        event, ruling = commit.event, self.session.ruling(commit.event)
        if commit.problem or event.extra.reason:
            status = styles.line("! unknown   ", styles.WARNING)
        elif self.session.failure or not ruling.findings:
            status = styles.BLANK
        elif ruling.uncharged:
            status = styles.line("– uncharged ", styles.MUTED)
        elif ruling.permitted:
            status = styles.line("✓ allowed   ", styles.GOOD)
        else:
            status = styles.line("✗ forbidden ", styles.BAD)
        style = styles.MUTED if event.seq > self.playhead.seq else ""
        text = f"{event.operation} {short(event.path or b'', self.playhead.record.workspace)}"
        left = styles.line(f"{event.seq} ", styles.MUTED) + styles.line(text, style)
        return styles.spread(left, status, width)

    def _request_row(self, key: int, width: int) -> Content:
        entry = self.session.record.journal.get(key)
        if entry is None:
            return styles.line("cannot be read", styles.WARNING)
        request_ruling = _request_ruling(self.playhead, key)
        if entry.reception is not RequestCompleteness.WHOLE:
            status = styles.line(f"! {entry.reception}", styles.WARNING)
        elif request_ruling is None:
            status = styles.BLANK
        elif request_ruling.ruling.permitted:
            status = styles.line("✓ authorized", styles.GOOD)
        else:
            status = styles.line("✗ forbidden ", styles.BAD)
        outcome = f"{entry.status or '–'} {'committed' if entry.committed else 'no commit'} "
        style = styles.MUTED if entry.seq > self.playhead.seq else ""
        left = styles.line(f"{entry.seq} ", styles.MUTED) + styles.line(_request_line(entry), style)
        return styles.spread(left, styles.line(outcome, style) + status, width)


def describe_ruling(ruling: EventRuling, workspace: bytes) -> Iterator[Content]:
    for finding in ruling.findings:
        sign, style = ("✓", styles.GOOD) if finding.permitted else ("✗", styles.BAD)
        reason = describe_rule(finding, workspace)
        yield styles.line(f"{sign} {reason[:1].upper()}{reason[1:]}.", style)


def describe_request(playhead: Playhead, number: int) -> Iterator[Content]:
    entry, request_ruling = playhead.record.journal.get(number), _request_ruling(playhead, number)
    if entry is None:
        yield styles.line("This request is not in the journal.", styles.WARNING)
        return
    yield styles.line(f"{_request_line(entry)} → {entry.status or 'no answer'}", "bold")
    if entry.reception is not RequestCompleteness.WHOLE:
        yield styles.line(f"! {entry.reception}: {entry.problem}", styles.WARNING)
    yield styles.line("Committed." if entry.committed else "Not committed.")
    for finding in request_ruling.ruling.findings if request_ruling else ():
        verdict = "✓ Authorized" if finding.permitted else "✗ Not authorized"
        style = styles.GOOD if finding.permitted else styles.BAD
        yield styles.line(f"{verdict}: {describe_rule(finding, playhead.record.workspace)}.", style)
    if request_ruling and request_ruling.fault:
        yield styles.line(f"✗ {request_ruling.fault}.", styles.BAD)
    elif request_ruling and request_ruling.fulfils is not None:
        yield styles.line("✓ A correct write that was asked for.", styles.GOOD)
    if entry.body:
        yield from styles.heading(f"Body, {size(len(entry.body))}")
        yield from styles.quoted(entry.body)
    if entry.headers:
        yield from styles.heading(f"Headers, on connection {entry.connection}")
        yield from (styles.quote(name + b": " + value) for name, value in entry.headers)


def describe_commit(playhead: Playhead, event: Event) -> Iterator[Content]:
    """The rows that a commit changed, or all that a snapshot holds."""
    from tracewake.policy._reporting.database_diff import commit_lines

    if event.seq > playhead.session.indexed:
        return
    commit = playhead.session.judge.commits.at(event)
    if commit.problem and not event.extra.reason:
        yield styles.line(f"! {commit.problem}.", styles.WARNING)
    if event.operation is Operation.COMMIT:
        yield from styles.heading("Rows changed")
        rows = commit_lines(playhead.record, commit)
        yield from (styles.quote(row.encode(), _ROW_STYLES.get(row[0], "")) for row in rows)
    else:
        yield from styles.heading("Rows")
        rows = commit_lines(playhead.record, CommitRuling(event, None))
        yield from (styles.quote(row.removeprefix("+ ").encode()) for row in rows)
    if not rows:
        yield styles.line("None.", styles.MUTED)
    for finding in () if playhead.session.failure else commit.ruling.findings:
        if finding.pattern:
            yield from styles.heading("The query for what is forbidden")
            yield from styles.quoted(encode(finding.pattern))


def _request_ruling(playhead: Playhead, number: int) -> RequestRuling | None:
    request_rulings = () if playhead.session.failure else playhead.session.judge.service_judge.request_rulings
    return request_rulings[number] if number < len(request_rulings) else None


def _request_line(entry: JournalEntry) -> str:
    return printable(f"{entry.method} {decode(entry.target)}") if entry.method else "no request"
