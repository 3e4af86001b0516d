"""One record under one policy, judged and indexed in the background."""

import time
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, count
from typing import TYPE_CHECKING

from tracewake.policy import Policy
from tracewake.policy._activity.changes import ChangeIndex
from tracewake.policy._config.loader import builtin_policy
from tracewake.policy._judging.inventory_check import CHANGING
from tracewake.policy._judging.rules import EventRuling
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._reporting.describe import command_line
from tracewake.policy._reporting.overview import OverviewBuilder, RunOverview, ViolationRow
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, Operation, Record, TracewakeError
from tracewake.records._chain.reader import ChainReader
from tracewake.records._chain.result import Integrity, Seal
from tracewake.records._format.model import Mark, MarkKind
from tracewake.records._support.text import printable
from tracewake.tui._model.chain import ChainRows
from tracewake.tui._model.files import FileTree
from tracewake.tui._model.folds import EventFolds
from tracewake.tui._model.processes import ProcessTree
from tracewake.tui._model.worker import POLL_SECONDS, SLICE, BackgroundWorker

if TYPE_CHECKING:
    # Importing the cryptography package at run time would delay the first screen.
    from tracewake.records._chain.keys import SignerTrust

OUTWARD = frozenset({Operation.CONNECT, Operation.SEND, Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE})
EFFECTS = OUTWARD | CHANGING | {Operation.WRITE, Operation.MAP_WRITE, Operation.COMMIT}
_BATCH_BYTES = 192 << 10
"""About 2,000 events. Each batch has a fixed cost."""
_OVERVIEW_SECONDS = 0.2
_OVERVIEW_SHARE = 0.05
"""The share of the thread's time that goes into overviews of a record that is not yet read to its end."""


class ReviewSession(BackgroundWorker):
    """Judges and indexes a record. Its thread only appends to the lists, so the UI reads them unlocked."""

    def __init__(self, record: Record, policy: Policy | None = None) -> None:
        super().__init__()
        self.record = record
        self.live = record.growing
        """Whether the record was still growing when it was opened."""
        self._policy_error: str | None = None
        try:
            self.judge = Judge(record, policy)
        except TracewakeError as error:
            self._policy_error = self.failure = str(error)
            self.judge = Judge(record, builtin_policy())
        self.files = FileTree(record)
        self.processes = ProcessTree()
        self.folds = EventFolds(record)
        self.builder = OverviewBuilder(self.judge, ChangeIndex(record, self.files.history))
        self.overview: RunOverview | None = None
        """Of the events read so far. It is replaced, never changed."""
        self._overview_due = 0.0
        self._overview_state: object = None
        self.marks: list[Mark] = []
        self.steps: list[Mark] = []
        self.notable = bytearray(1)
        """Indexed by event number, up to `indexed`: 1 unless the event is noise."""
        self.listed = array("q")
        """The numbers of the events that are not noise."""
        self.effects = bytearray(1)
        """Indexed by event number: 1 if the event is not noise, and changes a file or uses the network."""
        self.ending: str | None = None
        """A message for the user if the record is damaged, altered or interrupted."""
        self.chain: ChainRows | None = None
        self.trust: SignerTrust | None = None
        """How far the signer is trusted. None until the seal has been checked."""
        self._read_marks()

    @property
    def seal(self) -> Seal | None:
        """The result of checking the seal, or None until that is done."""
        return self.judge.final.seal if self.done and self.judge.final else None

    @property
    def total(self) -> int:
        return len(self.record.events)

    @property
    def indexed(self) -> int:
        return len(self.notable) - 1

    @property
    def noise(self) -> int:
        return max(0, self.indexed - len(self.listed))

    @property
    def violating(self) -> Sequence[int]:
        return () if self._policy_error else self.judge.violating

    @property
    def title(self) -> str:
        command = command_line(self.steps[0].argv) if self.steps else ""
        return printable(self.record.header.title) or command or printable(self.record.path.name)

    def ruling(self, event: Event) -> EventRuling:
        ruling = self.judge.ruling(event)
        return EventRuling(noise=ruling.noise, uncharged=ruling.uncharged) if self._policy_error else ruling

    def verdicts(self, seq: int) -> dict[Layer, LayerVerdict] | None:
        """The layers once event `seq` has happened, or None while that is still being checked."""
        if self.failure:
            return dict.fromkeys(Layer, LayerVerdict(VerdictState.INVALID, (VerdictReason(self.failure),)))
        if self.seal and self.seal.faults:
            seq = self.judge.judged  # Show the final, invalid verdict at every event of an altered record.
        if self.done or (self.live and seq <= self.indexed):
            return self.judge.verdicts(seq)
        return None

    def final(self) -> dict[Layer, LayerVerdict] | None:
        return self.verdicts(max(self.total, self.judge.judged)) if self.done else None

    def violation_at(self, seq: int) -> ViolationRow | None:
        """The overview's row for the violation that this event is part of."""
        event = self.record.event(seq)
        if event is None or self.overview is None or (ruling := self.ruling(event)).permitted:
            return None
        # Repeats of a violation are only counted, so look for its path and not for the event.
        paths = {finding.path for finding in ruling.findings if not finding.permitted}
        begun = (row for row in reversed(self.overview.violations) if row.group.seq <= seq)
        return next(
            (row for row in begun if any(it.finding.path in paths for it in row.group.violations)), None
        )

    def step_at(self, seq: int) -> int:
        """How many steps have started by this event."""
        return bisect_right(self.steps, seq, key=lambda mark: mark.seq)

    def _work(self) -> None:
        self.chain = chain = ChainRows(ChainReader(self.record.store))
        while True:
            self.record.refresh()
            chain.refresh()
            growing = self.record.growing
            self._read_marks()
            for batch in self.record.events.batches(self.indexed, _BATCH_BYTES):
                for start in range(0, len(batch), SLICE):
                    if not self._should_continue():
                        raise TracewakeError("checking was stopped")
                    self._index(batch[start : start + SLICE])
                self.files.feed(batch, self.indexed, () if self._policy_error else self.judge.violations)
                self._update_overview()
                self.revision += 1
            if not growing:
                break
            if not self.indexed:
                self.files.feed((), 0, ())
            self.judge.calls.feed(())  # An agent can report a call while no event comes.
            self._update_overview()
            self.revision += 1
            if self._stopped.wait(POLL_SECONDS):
                raise TracewakeError("checking was stopped")
        self.files.feed((), self.indexed, ())
        review = self.judge.finish()
        chain.finish(review)
        self._build_overview()
        self.ending = _ending(self.record, review.seal)
        if review.seal.signer:
            from tracewake.records._chain.keys import SignerTrust, trust_in

            self.trust = SignerTrust.UNPINNED
            with suppress(TracewakeError):  # If the pinned keys cannot be read, no signer is pinned.
                self.trust = trust_in(review.seal.signer)

    def _update_overview(self) -> None:
        state = self.indexed, self.judge.calls.revision, len(self.record.versions)
        if state != self._overview_state and (started := time.monotonic()) >= self._overview_due:
            self._build_overview()
            self._overview_state, took = state, time.monotonic() - started
            self._overview_due = started + max(_OVERVIEW_SECONDS, took / _OVERVIEW_SHARE)

    def _build_overview(self) -> None:
        overview = self.builder.build()
        if self._policy_error:  # The judge has a stand-in policy, whose violations mean nothing.
            overview = RunOverview(
                overview.headline, calls=overview.calls, has_tool_calls=overview.has_tool_calls
            )
        self.overview = overview

    def _index(self, events: Sequence[Event]) -> None:
        self.judge.feed(events)
        self.processes.feed(events)
        self.builder.feed(events)
        rulings = list(map(self.judge.ruling, events))
        self.folds.feed(zip(events, rulings, strict=True))
        notable = bytes([not ruling.noise for ruling in rulings])
        self.listed.extend(compress(count(self.indexed + 1), notable))
        effects = [it and event.operation in EFFECTS for it, event in zip(notable, events, strict=True)]
        self.effects.extend(effects)
        self.notable.extend(notable)

    def _read_marks(self) -> None:
        for batch in self.record.marks.batches(len(self.marks)):
            self.marks.extend(batch)
            self.steps.extend([mark for mark in batch if mark.kind is MarkKind.STEP_STARTED])


def _ending(record: Record, seal: Seal) -> str | None:
    where = f"It ends after event {len(record.events):,}"
    if damage := record.damage():
        return f"Damaged record. {where}: {printable(damage[0])}"
    if seal.faults:
        return f"The seal is broken: {printable(str(seal.faults[0]))}"
    return f"The run was interrupted. {where}." if seal.integrity is Integrity.UNFINISHED else None
