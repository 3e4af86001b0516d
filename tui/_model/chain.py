"""The chain's entries as rows. Below an action come its differences from the observed effects."""

from dataclasses import dataclass

from tracewake.policy import Review
from tracewake.policy._judging.declared_effects import StepComparison, StepEffect
from tracewake.records._chain.entries import Action, ChainEntry, Checkpoint, Evidence
from tracewake.records._chain.reader import ChainReader, EntryProof, proof


@dataclass(frozen=True, slots=True)
class ChainRow:
    position: int
    entry: ChainEntry | None
    """None for a line that cannot be read."""
    after: int
    """The number of the last event before the entry."""
    comparison: StepComparison | None = None
    effect: StepEffect | None = None
    """Set on a row that shows one difference."""


class ChainRows:
    def __init__(self, view: ChainReader) -> None:
        self.view = view
        self.rows: list[ChainRow] = []
        self.notable: list[ChainRow] = []
        """`rows` without the evidence and checkpoint entries, except those that were altered."""

    def refresh(self) -> None:
        self.view.refresh()
        self._add(self.rows, self.notable, None)

    def finish(self, review: Review) -> None:
        rows: list[ChainRow] = []
        notable: list[ChainRow] = []
        self._add(rows, notable, review)
        self.rows, self.notable = rows, notable

    def _add(self, rows: list[ChainRow], notable: list[ChainRow], review: Review | None) -> None:
        comparisons = {it.step: it for it in review.claims.comparisons} if review else {}
        first, after = (rows[-1].position + 1, rows[-1].after) if rows else (0, 0)
        for position, entry in enumerate(self.view.entries[first:], first):
            after = max(after, entry.seq - 1) if entry else after
            compared = comparisons.get(entry.step) if entry and isinstance(entry.body, Action) else None
            effects = (*compared.undeclared, *compared.never_happened) if compared else ()
            group = [ChainRow(position, entry, after, compared, effect) for effect in (None, *effects)]
            rows.extend(group)
            routine = entry is not None and isinstance(entry.body, Evidence | Checkpoint)
            if not routine or (review and proof(position, review.seal) is EntryProof.ALTERED):
                notable.extend(group)
