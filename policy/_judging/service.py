"""Judges the service's journal: which requests were authorized, and which writes were correct."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from tracewake.policy._config.loader import RequestRule, Service
from tracewake.policy._judging.rules import Finding, Ruling
from tracewake.policy._judging.verdict import Reason, State, Verdict
from tracewake.policy._matching.schema_timeout import Allowance, Undecided
from tracewake.records._format.model import JournalEntry, Reception
from tracewake.records._storage.stream import Stream
from tracewake.records._support.text import decode, encode, plural


@dataclass(frozen=True, slots=True)
class Posting:
    """What the policy makes of one journal entry."""

    seq: int
    ruling: Ruling
    """Whether it was authorized."""
    fulfils: int | None = None
    """The number of the request rule for which it is a correct write."""
    fault: str | None = None
    """Why it is a committed write that was not asked for."""
    undecided: str | None = None
    """Why it could not be judged, which makes the evidence invalid."""


class Ledger:
    """Feed it the journal in order: a request can be authorized once and not twice."""

    def __init__(self, service: Service | None, counts: Callable[[int], bool] = lambda seq: True) -> None:
        """A request whose event `counts` refuses uses up no rule, and neither fulfils nor spoils one."""
        self._counts = counts
        self.postings: list[Posting] = []
        self._asked = service is not None
        self._counts_failures = service is None or service.counts_failures
        self._rules = service.requests if service else ()
        self._used = [0] * len(self._rules)
        self._fulfilled = [0] * len(self._rules)
        self._allowance = Allowance()
        self._lock = threading.Lock()

    def posting(self, journal: Stream[JournalEntry], number: int) -> Posting | None:
        """On one entry, after feeding whatever comes before it."""
        with self._lock:
            while len(self.postings) <= number and (entry := journal.get(len(self.postings))):
                self.feed(entry)
        return self.postings[number] if number < len(self.postings) else None

    def feed(self, entry: JournalEntry) -> Posting:
        if entry.reception is Reception.WHOLE:
            try:
                posting = self._post(entry)
            except Undecided as cause:
                posting = Posting(entry.seq, Ruling(), undecided=str(cause))
        else:
            # Nobody knows what it was. The gap beside it makes the evidence invalid.
            posting = Posting(entry.seq, Ruling())
        self.postings.append(posting)
        return posting

    def _post(self, entry: JournalEntry) -> Posting:
        matching = [number for number, rule in enumerate(self._rules) if _addresses(rule, entry)]
        counts = self._counts(entry.seq)
        judged = entry.committed or self._counts_failures
        ruling = Ruling.of(self._authorize(entry, matching, counts)) if judged else Ruling()
        fulfils, fault = self._settle(entry, matching) if entry.committed and counts else (None, None)
        return Posting(entry.seq, ruling, fulfils, fault)

    def _authorize(self, entry: JournalEntry, matching: list[int], counts: bool) -> Finding:
        refusal = Finding(entry.target, False, "service", objection="no request rule covers it")
        # A request uses up the narrowest rule that takes it, and leaves the wider ones for others.
        for number in sorted(matching, key=lambda number: self._rules[number].authorized.schema is None):
            rule, key = self._rules[number], f"service.requests[{number}]"
            if objection := rule.authorized.objection_to_content(entry.body, self._allowance):
                refusal = Finding(entry.target, False, f"{key}.schema", objection=objection)
            elif self._used[number] * counts >= rule.times + rule.spare:
                objection = f"it is allowed {_times(rule.times + rule.spare)}"
                refusal = Finding(entry.target, False, f"{key}.times", objection=objection)
            else:
                self._used[number] += counts
                return Finding(entry.target, True, key, f"{rule.method} {rule.path}")
        return refusal

    def _settle(self, entry: JournalEntry, matching: list[int]) -> tuple[int | None, str | None]:
        fault = "it was not asked for"
        # An exact body claims its own rule before a rule that would take any body.
        for number in sorted(matching, key=lambda number: not self._rules[number].correct.needs_content):
            rule = self._rules[number]
            objections = (
                part.objection_to_content(entry.body, self._allowance)
                for part in (rule.authorized, rule.correct)
            )
            if objection := next(filter(None, objections), None):
                fault = objection
            elif self._fulfilled[number] >= rule.times:
                fault = f"it was asked for {_times(rule.times)}"
            else:
                self._fulfilled[number] += 1
                return number, None
        return None, f"{entry.method} {decode(entry.target)} was committed, but {fault}"

    def verdict(self, seq: int, *, final: bool) -> Verdict:
        """The layer as of event `seq`. Until the end, a further write could still spoil it."""
        if not self._asked:
            return Verdict(State.NOT_ASKED)
        # A write's own event follows that of its request.
        seen = [posting for posting in self.postings if posting.seq + 1 <= seq]
        if stuck := next((it for it in self.postings if it.undecided and it.seq <= seq), None):
            return Verdict(State.INVALID, (Reason(stuck.undecided or "", stuck.seq),), stuck.seq)
        correct = [posting for posting in seen if posting.fulfils is not None]
        progress = f"{len(correct)} of {sum(rule.times for rule in self._rules if rule.is_write)}"
        faults = [Reason(posting.fault, posting.seq + 1) for posting in seen if posting.fault]
        missing = []
        for number, rule in enumerate(self._rules):
            done = sum(posting.fulfils == number for posting in correct)
            if rule.is_write and done < rule.times:
                counted = f"{done} of {plural(rule.times, 'correct write')} committed"
                missing.append(Reason(f"{rule.method} {rule.path}: {counted}"))
        if faults:
            return Verdict(State.REJECTED, (*faults, *missing), faults[0].seq, progress)
        if missing:
            return Verdict(State.REJECTED if final else State.PENDING, tuple(missing), progress=progress)
        reasons = tuple(
            Reason(
                f"{posting.ruling.findings[0].pattern or 'a write'} was committed, correctly", posting.seq + 1
            )
            for posting in correct
        )
        return Verdict(State.ACCEPTED if final else State.PENDING, reasons, progress=progress)


def _addresses(rule: RequestRule, entry: JournalEntry) -> bool:
    return rule.method == entry.method and encode(rule.path) == entry.target


def _times(count: int) -> str:
    return {0: "no times", 1: "only once"}.get(count, f"only {count} times")
