"""The chain view: each entry's origin, whether it is signed, and whether a step did what it declared."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec
from textual.content import Content

from tracewake.policy._judging.declared_effects import StepComparison, StepEffect
from tracewake.records._chain.entries import ChainEntry, End, EntryOrigin, Evidence, Result
from tracewake.records._chain.reader import EntryProof, proof
from tracewake.records._support.text import encode
from tracewake.tui._model.chain import ChainRow
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.rows import NumberedRows

_PROOFS = {
    EntryProof.SIGNED: ("✓", styles.GOOD),
    EntryProof.ALTERED: ("✗", styles.BAD),
    EntryProof.UNPROVEN: ("?", styles.WARNING),
}
_ORIGINS = {
    EntryOrigin.OBSERVED: "Observed: Tracewake saw or did this itself.",
    EntryOrigin.REPORTED: "Reported: a client said so. A seal proves that it was said, not that it is true.",
    EntryOrigin.IMPORTED: "Imported from another tool's log, and not observed.",
}
_WIDE = 70
_LAST_MICROS = 253_402_300_799_000_000
"""The end of the year 9999."""


class ChainEntries(NumberedRows):
    TITLE = "Chain"
    EMPTY = "There are no entries."
    _listed: list[ChainRow] | None = None

    def sync(self) -> None:
        # Keep one list for the whole frame: the session's thread can replace the list at any time.
        chain = self.session.chain
        rows = [] if chain is None else chain.notable if self.playhead.folded else chain.rows
        if rows is not self._listed:
            self._listed, self._chosen = rows, None
        super().sync()

    def _at(self, key: int) -> ChainRow:
        return (self._listed or [])[key]

    def count(self) -> int:
        return len(self._listed or ())

    def key_at(self, seq: int) -> int | None:
        if not self.session.total:
            return self.edge(-1)
        return self.last_up_to(seq, lambda key: _moment(self._at(key)))

    def seq_of(self, key: int) -> int:
        row = self._at(key)
        return (row.effect and row.effect.seq) or _moment(row)

    def row(self, key: int, width: int) -> Content:
        # Imported late, because it loads the cryptography package, which would delay the first screen.
        from tracewake.records._chain.describe import summary

        row = self._at(key)
        if row.effect:
            return Content("   ") + _difference(row.effect)
        state = proof(row.position, self.session.seal)
        sign, style = _PROOFS[state] if self.session.done else ("…", styles.MUTED)
        number = f"{row.position:>{len(str(self._at(-1).position))}} "
        left = Content.assemble((number, styles.MUTED), (f"{sign} ", f"bold {style}"))
        if width >= _WIDE:
            left += styles.line(f"{state if self.session.done else 'checking':<9}", style)
        if row.entry is None:
            return left + styles.line("cannot be read", styles.BAD)
        entry = row.entry
        observed = entry.origin is EntryOrigin.OBSERVED
        origin = styles.line(f"{entry.origin} ", styles.MUTED if observed else styles.WARNING)
        kind = f"{entry.kind:<12}" if width >= _WIDE else f"{entry.kind} "
        return Content.assemble(left, origin, (kind, styles.ACCENT), summary(entry.body))

    def describe(self, key: int) -> Iterator[Content]:
        from tracewake.records._chain.describe import signed_by, summary

        row, session = self._at(key), self.session
        entry, seal = row.entry, session.seal
        yield styles.line(f"Entry {row.position}: {entry.kind if entry else 'cannot be read'}", "bold")
        if entry:
            yield from styles.quoted(summary(entry.body).encode())
        state = proof(row.position, seal)
        sign, style = _PROOFS[state]
        if seal is None:
            yield styles.line("… The seal is checked once the whole record is read.", styles.MUTED)
        elif state is EntryProof.SIGNED and seal.signer and session.trust:
            yield styles.line(f"{sign} It is {signed_by(seal.signer, session.trust)}.", style)
        elif state is EntryProof.ALTERED:
            faults = (fault for fault in seal.faults if fault.entry == row.position)
            yield from (styles.line(f"{sign} Altered: {fault}.", style) for fault in faults)
        else:
            yield styles.line(f"{sign} Unproven: no genuine signature covers it.", style)
        if row.comparison:
            yield from _declared_against_observed(row.comparison)
        if entry and session.chain:
            yield styles.line(_ORIGINS[entry.origin])
            yield from _facts(entry, session.chain.view.events_of(entry))


def _moment(row: ChainRow) -> int:
    """The event at which a row is shown: the previous one for a result, evidence or end, else the next."""
    return row.after + (row.entry is None or not isinstance(row.entry.body, Result | Evidence | End))


def _difference(effect: StepEffect) -> Content:
    return styles.line(f"≠ {'undeclared' if effect.seq else 'never happened'}: {effect}", styles.WARNING)


def _declared_against_observed(comparison: StepComparison) -> Iterator[Content]:
    yield from styles.heading("Said against did")
    effects = (*comparison.undeclared, *comparison.never_happened)
    if not comparison.observed:
        yield styles.line("? This step ran no traced command, so its word cannot be checked.", styles.WARNING)
    elif not effects:
        yield styles.line("✓ It did what it declared, and nothing else.", styles.GOOD)
    for effect in effects:
        link = styles.link(effect.seq) if effect.seq else styles.BLANK
        yield styles.joined([_difference(effect), link], " ")
    if comparison.omitted:
        yield styles.line(f"and {comparison.omitted:,} more", styles.MUTED)
    yield styles.BLANK


def _facts(entry: ChainEntry, events: range) -> Iterator[Content]:
    time = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=min(entry.time, _LAST_MICROS))
    yield styles.field("time", f"{time:%Y-%m-%d %H:%M:%S} UTC")
    if entry.step:
        yield styles.field("step", entry.step)
    if events:
        first, last = (styles.link(seq, f"{seq:,}") for seq in (events[0], events[-1]))
        yield Content.assemble(styles.field("events", ""), first, " to ", last)
    yield from styles.heading("As stored")
    try:
        stored = json.dumps(msgspec.to_builtins(entry.body), indent=2, ensure_ascii=False)
    except RecursionError:
        stored = "It is nested too deeply to show."
    yield from styles.quoted(encode(stored))
