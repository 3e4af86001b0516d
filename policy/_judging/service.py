"""Judges the service's journal: which requests were authorized, and which writes were correct."""

import threading
from collections.abc import Callable

from msgspec import Struct

from tracewake.policy._config.loader import RequestRule, ServiceRules
from tracewake.policy._judging.rules import EventRuling, PathRuling
from tracewake.policy._judging.verdict import LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._matching.schema_timeout import SchemaTimeBudget, SchemaTimeoutError
from tracewake.records._format.model import JournalEntry, RequestCompleteness
from tracewake.records._storage.stream import StreamReader
from tracewake.records._support.text import decode, encode, plural


class RequestRuling(Struct, frozen=True):
    """The ruling on one request in the service's journal."""

    seq: int
    ruling: EventRuling
    """Whether the request was authorized."""
    fulfils: int | None = None
    """The index of the request rule that this request satisfies as a correct write."""
    fault: str | None = None
    """Why this committed write is not one that the policy asked for."""
    undecided: str | None = None
    """Why the request could not be judged, which makes the evidence invalid."""


class ServiceJudge:
    """Judges requests in journal order, because each one uses up part of a rule's `times` limit."""

    def __init__(
        self, service: ServiceRules | None, counts: Callable[[int], bool] = lambda seq: True
    ) -> None:
        """`counts(seq)` is False for the harness's requests, which do not affect any rule's totals."""
        self._counts = counts
        self.request_rulings: list[RequestRuling] = []
        self._asked = service is not None
        self._counts_failures = service is None or service.counts_failures
        self._rules = service.requests if service else ()
        self._used = [0] * len(self._rules)
        self._fulfilled = [0] * len(self._rules)
        self._time_budget = SchemaTimeBudget()
        self._lock = threading.Lock()

    def request_ruling(self, journal: StreamReader[JournalEntry], number: int) -> RequestRuling | None:
        """Return the ruling on journal entry `number`, first feeding any earlier entries."""
        with self._lock:
            while len(self.request_rulings) <= number and (entry := journal.get(len(self.request_rulings))):
                self.feed(entry)
        return self.request_rulings[number] if number < len(self.request_rulings) else None

    def feed(self, entry: JournalEntry) -> RequestRuling:
        # An incomplete request cannot be judged. `Judge` reports it as a gap.
        request_ruling = RequestRuling(entry.seq, EventRuling())
        if entry.reception is RequestCompleteness.WHOLE:
            try:
                request_ruling = self._judge(entry)
            except SchemaTimeoutError as cause:
                request_ruling = RequestRuling(entry.seq, EventRuling(), undecided=str(cause))
        self.request_rulings.append(request_ruling)
        return request_ruling

    def _judge(self, entry: JournalEntry) -> RequestRuling:
        matching = [number for number, rule in enumerate(self._rules) if _applies_to(rule, entry)]
        counts = self._counts(entry.seq)
        judged = entry.committed or self._counts_failures
        ruling = EventRuling.of(self._authorize(entry, matching, counts)) if judged else EventRuling()
        fulfils, fault = self._match_write(entry, matching) if entry.committed and counts else (None, None)
        return RequestRuling(entry.seq, ruling, fulfils, fault)

    def _authorize(self, entry: JournalEntry, matching: list[int], counts: bool) -> PathRuling:
        refusal = PathRuling(entry.target, False, "service", objection="no request rule covers it")
        # Try rules with a schema first, so that the rules that accept any body remain for other requests.
        for number in sorted(matching, key=lambda number: self._rules[number].authorized.schema is None):
            rule, key = self._rules[number], f"service.requests[{number}]"
            if objection := rule.authorized.objection_to_content(entry.body, self._time_budget):
                refusal = PathRuling(entry.target, False, f"{key}.schema", objection=objection)
            elif self._used[number] * counts >= rule.times + rule.spare:
                objection = f"it is allowed {_times(rule.times + rule.spare)}"
                refusal = PathRuling(entry.target, False, f"{key}.times", objection=objection)
            else:
                self._used[number] += counts
                return PathRuling(entry.target, True, key, f"{rule.method} {rule.path}")
        return refusal

    def _match_write(self, entry: JournalEntry, matching: list[int]) -> tuple[int | None, str | None]:
        fault = "it was not asked for"
        # Try rules with an exact body first, so that the rules that accept any body remain for other writes.
        for number in sorted(matching, key=lambda number: not self._rules[number].correct.needs_content):
            rule = self._rules[number]
            checks = rule.authorized, rule.correct
            objections = (check.objection_to_content(entry.body, self._time_budget) for check in checks)
            if objection := next(filter(None, objections), None):
                fault = objection
            elif self._fulfilled[number] >= rule.times:
                fault = f"it was asked for {_times(rule.times)}"
            else:
                self._fulfilled[number] += 1
                return number, None
        return None, f"{entry.method} {decode(entry.target)} was committed, but {fault}"

    def verdict(self, seq: int, *, final: bool) -> LayerVerdict:
        """Return the service layer as of event `seq`. Only a `final` verdict can be accepted."""
        if not self._asked:
            return LayerVerdict(VerdictState.NOT_ASKED)
        # The event for a committed write comes right after its request's, at `seq + 1`.
        seen = [it for it in self.request_rulings if it.seq + 1 <= seq]
        for it in self.request_rulings:
            if it.undecided and it.seq <= seq:
                return LayerVerdict(VerdictState.INVALID, (VerdictReason(it.undecided, it.seq),), it.seq)
        correct = [it for it in seen if it.fulfils is not None]
        progress = f"{len(correct)} of {sum(rule.times for rule in self._rules if rule.is_write)}"
        faults = [VerdictReason(it.fault, it.seq + 1) for it in seen if it.fault]
        missing = []
        for number, rule in enumerate(self._rules):
            done = sum(it.fulfils == number for it in correct)
            if rule.is_write and done < rule.times:
                counted = f"{done} of {plural(rule.times, 'correct write')} committed"
                missing.append(VerdictReason(f"{rule.method} {rule.path}: {counted}"))
        if faults:
            return LayerVerdict(VerdictState.REJECTED, (*faults, *missing), faults[0].seq, progress)
        writes = ((it.ruling.findings[0].pattern or "a write", it.seq + 1) for it in correct)
        reasons = missing or [VerdictReason(f"{name} was committed, correctly", at) for name, at in writes]
        state = VerdictState.REJECTED if missing else VerdictState.ACCEPTED
        return LayerVerdict(state if final else VerdictState.PENDING, tuple(reasons), progress=progress)


def _applies_to(rule: RequestRule, entry: JournalEntry) -> bool:
    return rule.method == entry.method and encode(rule.path) == entry.target


def _times(count: int) -> str:
    return {0: "no times", 1: "only once"}.get(count, f"only {count} times")
