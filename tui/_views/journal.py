"""The fake service's journal: what it committed, against what was authorized."""

from collections.abc import Iterator

from textual.content import Content

from tracewake.policy._ledger import Posting
from tracewake.policy._verdict import Layer
from tracewake.policy._words import grounds
from tracewake.records._model import JournalEntry, Reception
from tracewake.records._text import decode, printable, size
from tracewake.tui._model.playhead import Playhead
from tracewake.tui._widgets import look
from tracewake.tui._widgets.rows import NumberedRows


class JournalView(NumberedRows):
    TITLE = "Journal"
    EMPTY = "Nothing was sent to the service."

    def count(self) -> int:
        return len(self.session.record.journal)

    def seq_of(self, key: int) -> int:
        entry = self.session.record.journal.get(key)
        return entry.seq if entry else self.session.total

    def describe(self, key: int) -> Iterator[Content]:
        return describe_request(self.playhead, key)

    def row(self, key: int, width: int) -> Content:
        entry = self.session.record.journal.get(key)
        if entry is None:
            return look.line("cannot be read", look.WARNING)
        posting = _posting(self.playhead, key)
        if entry.reception is not Reception.WHOLE:
            standing = look.line(f"! {entry.reception}", look.WARNING)
        elif posting is None:
            standing = look.BLANK
        elif posting.ruling.permitted:
            standing = look.line("✓ authorized", look.GOOD)
        else:
            standing = look.line("✗ forbidden ", look.BAD)
        outcome = f"{entry.status or '–'} {'committed' if entry.committed else 'no commit'} "
        style = look.MUTED if entry.seq > self.playhead.seq else ""
        left = look.line(f"{entry.seq} ", look.MUTED) + look.line(_request_line(entry), style)
        return look.spread(left, look.line(outcome, style) + standing, width)


def describe_request(playhead: Playhead, number: int) -> Iterator[Content]:
    entry, posting = playhead.record.journal.get(number), _posting(playhead, number)
    if entry is None:
        yield look.line("This request is not in the journal.", look.WARNING)
        return
    yield look.line(f"{_request_line(entry)} → {entry.status or 'no answer'}", "bold")
    if entry.reception is not Reception.WHOLE:
        yield look.line(f"! {entry.reception}: {entry.problem}", look.WARNING)
    yield look.line("Committed." if entry.committed else "Not committed.")
    for finding in posting.ruling.findings if posting else ():
        verdict, style = ("✓ Authorized", look.GOOD) if finding.permitted else ("✗ Not authorized", look.BAD)
        yield look.line(f"{verdict}: {grounds(finding, playhead.record.workspace)}.", style)
    if posting and posting.fault:
        yield look.line(f"✗ {posting.fault}.", look.BAD)
    elif posting and posting.fulfils is not None:
        yield look.line("✓ A correct write that was asked for.", look.GOOD)
    if entry.body:
        yield from look.heading(f"Body, {size(len(entry.body))}")
        yield from look.quoted(entry.body)
    if entry.headers:
        yield from look.heading(f"Headers, on connection {entry.connection}")
        yield from (look.quote(name + b": " + value) for name, value in entry.headers)


def _posting(playhead: Playhead, number: int) -> Posting | None:
    if playhead.concealed & {Layer.SERVICE, Layer.BEHAVIOR} or playhead.session.failure:
        return None
    postings = playhead.session.judge.ledger.postings
    return postings[number] if number < len(postings) else None


def _request_line(entry: JournalEntry) -> str:
    return printable(f"{entry.method} {decode(entry.target)}") if entry.method else "no request"
