"""One record under one policy, judged and indexed in the background."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, count
from typing import TYPE_CHECKING

from tracewake.policy import Policy
from tracewake.policy._config.loader import builtin_policy
from tracewake.policy._judging.inventory_check import CHANGING
from tracewake.policy._judging.rules import EventRuling
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._reporting.describe import command_line
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, Operation, Record, TracewakeError
from tracewake.records._chain.reader import ChainReader
from tracewake.records._chain.result import Integrity, Seal
from tracewake.records._format.model import Mark, MarkKind
from tracewake.records._support.text import printable
from tracewake.tui._model.chain import ChainRows
from tracewake.tui._model.files import FileTree
from tracewake.tui._model.processes import ProcessTree
from tracewake.tui._model.worker import POLL_SECONDS, SLICE, BackgroundWorker

if TYPE_CHECKING:
    # The first screen should not wait for the cryptography.
    from tracewake.records._chain.keys import SignerTrust

OUTWARD = frozenset({Operation.CONNECT, Operation.SEND, Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE})
EFFECTS = OUTWARD | CHANGING | {Operation.WRITE, Operation.MAP_WRITE, Operation.COMMIT}
_BATCH = 2048


class ReviewSession(BackgroundWorker):
    """Only its own thread writes, and only by appending, so the UI's thread reads with no lock."""

    def __init__(self, record: Record, policy: Policy | None = None) -> None:
        super().__init__()
        self.record = record
        self.live = record.growing
        """It was still growing when it was opened."""
        self._unjudged: str | None = None
        try:
            self.judge = Judge(record, policy)
        except TracewakeError as error:
            self._unjudged = self.failure = str(error)
            self.judge = Judge(record, builtin_policy())
        self.files = FileTree(record)
        self.processes = ProcessTree()
        self.marks: list[Mark] = []
        self.steps: list[Mark] = []
        self.notable = bytearray(1)
        """At each event's number, 1 unless it is noise. It reaches as far as `indexed`."""
        self.listed = array("q")
        """The numbers of those events."""
        self.effects = bytearray(1)
        """Likewise, 1 if it is not noise and changes a file or reaches outside."""
        self.ending: str | None = None
        """Why the record stops short, if it does."""
        self.chain: ChainRows | None = None
        self.trust: SignerTrust | None = None
        """In the signer, once the seal has been checked."""
        self._take_marks()

    @property
    def seal(self) -> Seal | None:
        """None until it has been checked."""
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
        return () if self._unjudged else self.judge.violating

    @property
    def title(self) -> str:
        command = command_line(self.steps[0].argv) if self.steps else ""
        return printable(self.record.header.title) or command or printable(self.record.path.name)

    def ruling(self, event: Event) -> EventRuling:
        ruling = self.judge.ruling(event)
        return EventRuling(noise=ruling.noise, uncharged=ruling.uncharged) if self._unjudged else ruling

    def verdicts(self, seq: int) -> dict[Layer, LayerVerdict] | None:
        """The layers once event `seq` has happened, or None while that is still being checked."""
        if self.failure:
            return dict.fromkeys(Layer, LayerVerdict(VerdictState.INVALID, (VerdictReason(self.failure),)))
        if self.seal and self.seal.faults:
            seq = self.judge.judged  # No moment of an altered record can be trusted.
        if self.done or (self.live and seq <= self.indexed):
            return self.judge.verdicts(seq)
        return None

    def final(self) -> dict[Layer, LayerVerdict] | None:
        return self.verdicts(max(self.total, self.judge.judged)) if self.done else None

    def step_at(self, seq: int) -> int:
        """How many steps have started by this event."""
        return bisect_right(self.steps, seq, key=lambda mark: mark.seq)

    def _work(self) -> None:
        self.chain = chain = ChainRows(ChainReader(self.record.store))
        while True:
            self.record.refresh()
            chain.refresh()
            growing = self.record.growing
            self._take_marks()
            for batch in _gathered(self.record.events.batches(self.indexed)):
                for start in range(0, len(batch), SLICE):
                    if not self._go_on():
                        raise TracewakeError("checking was stopped")
                    self._take(batch[start : start + SLICE])
                self.files.feed(batch, self.indexed, () if self._unjudged else self.judge.violations)
                self.revision += 1
            if not growing:
                break
            if not self.indexed:
                self.files.feed((), 0, ())
            self.revision += 1
            if self._stopped.wait(POLL_SECONDS):
                raise TracewakeError("checking was stopped")
        self.files.feed((), self.indexed, ())
        review = self.judge.finish()
        chain.finish(review)
        self.ending = _ending(self.record, review.seal)
        if review.seal.signer:
            from tracewake.records._chain.keys import SignerTrust, trust_in

            self.trust = SignerTrust.UNPINNED
            with suppress(TracewakeError):  # With its pins unreadable, no signer is pinned.
                self.trust = trust_in(review.seal.signer)

    def _take(self, events: Sequence[Event]) -> None:
        self.judge.feed(events)
        self.processes.feed(events)
        ruling = self.judge.ruling
        notable = bytes([not ruling(event).noise for event in events])
        self.listed.extend(compress(count(self.indexed + 1), notable))
        self.effects.extend(
            [it and event.operation in EFFECTS for it, event in zip(notable, events, strict=True)]
        )
        self.notable.extend(notable)

    def _take_marks(self) -> None:
        for batch in self.record.marks.batches(len(self.marks)):
            self.marks.extend(batch)
            self.steps.extend([mark for mark in batch if mark.kind is MarkKind.STEP_STARTED])


def _gathered(batches: Iterable[Sequence[Event]]) -> Iterator[Sequence[Event]]:
    """A slow run leaves thousands of small chunks, and each batch has a cost of its own."""
    events: list[Event] = []
    for batch in batches:
        events += batch
        if len(events) >= _BATCH:
            yield events
            events = []
    if events:
        yield events


def _ending(record: Record, seal: Seal) -> str | None:
    where = f"It ends after event {len(record.events):,}"
    if damage := record.damage():
        return f"Damaged record. {where}: {printable(damage[0])}"
    if seal.faults:
        return f"The seal is broken: {printable(str(seal.faults[0]))}"
    return f"The run was interrupted. {where}." if seal.integrity is Integrity.UNFINISHED else None
