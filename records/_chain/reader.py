"""Reads a growing or finished chain for display."""

from enum import StrEnum

from tracewake.records._chain.entries import Action, ChainEntry, EntryOrigin, Evidence, Result
from tracewake.records._chain.jsonl import read_lines
from tracewake.records._chain.result import Seal
from tracewake.records._errors import RecordError
from tracewake.records._format.layout import StreamName
from tracewake.records._storage.store import RecordStore


class EntryProof(StrEnum):
    SIGNED = "signed"
    ALTERED = "altered"
    UNPROVEN = "unproven"
    """Not verified yet, or not covered by a valid signature."""


class ChainReader:
    """Reads entries without verifying them. `proof` looks up the verifier's result for an entry."""

    def __init__(self, store: RecordStore) -> None:
        self.entries: list[ChainEntry | None] = []
        """The entries in order, with None for a line that cannot be decoded."""
        self._store = store
        self._offset = 0
        self._starts: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._call_ends: dict[int, int] = {}
        """The `seq` of each step's reported result. One tool call can span several traced steps."""
        self.refresh()

    def refresh(self) -> None:
        """Read newly appended entries. An incomplete group is left for the next call."""
        group: list[ChainEntry | None] = []
        try:
            for line in read_lines(self._store, self._offset):
                group.append(entry := line.entry)
                if entry and isinstance(entry.body, Result):
                    ends = self._call_ends if entry.origin is EntryOrigin.REPORTED else self._ends
                    ends[entry.step] = entry.seq
                elif entry and isinstance(entry.body, Action) and entry.origin is not EntryOrigin.REPORTED:
                    self._starts[entry.step] = entry.seq
                if not (entry and entry.more):
                    self.entries += group
                    self._offset, group = line.end, []
        except RecordError:
            return

    def events_of(self, entry: ChainEntry) -> range:
        """Return the numbers of the events in the entry's step or, for `Evidence`, of those that it seals."""
        if isinstance(entry.body, Evidence):
            spans = [span for span in entry.body.spans if span.file == StreamName.EVENTS]
            return range(spans[0].first + 1, spans[-1].first + spans[-1].items + 1) if spans else range(0)
        start = self._starts.get(entry.step, 0)
        end = self._ends.get(entry.step, start + 1)
        if entry.origin is not EntryOrigin.OBSERVED:
            end = max(end, self._call_ends.get(entry.step, 0))
        return range(start, end) if start else range(0)


def proof(position: int, seal: Seal | None) -> EntryProof:
    if seal is None:
        return EntryProof.UNPROVEN
    if any(fault.entry == position for fault in seal.faults):
        return EntryProof.ALTERED
    return EntryProof.SIGNED if position < seal.signed_entries else EntryProof.UNPROVEN
