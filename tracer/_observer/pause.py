"""Pauses the real processes for a reviewer, and notes in the record what the reviewer did."""

from tracewake.policy._judging.rules import Rules
from tracewake.policy._judging.service import Ledger
from tracewake.records import Event
from tracewake.records._format.model import MarkKind
from tracewake.records._record.run_control import Request
from tracewake.tracer._observer.event_loop import Reactor
from tracewake.tracer._observer.ptrace_loop import Tracer
from tracewake.tracer._state.event_buffer import Reporter


class Brake:
    def __init__(
        self, tracer: Tracer, reactor: Reactor, reporter: Reporter, rules: Rules, ledger: Ledger, hold: bool
    ) -> None:
        """With `hold`, the first violation pauses the run. `ledger` must be fed the journal."""
        self._tracer = tracer
        self._reactor = reactor
        self._reporter = reporter
        self._rules = rules
        self._ledger = ledger
        self._holds = hold
        self._advancing = False
        self._listen()

    def obey(self, request: Request) -> None:
        if request is Request.CONTINUE:
            if self._tracer.paused or self._advancing:
                self._reporter.mark(MarkKind.CONTINUED)
                self._go(advancing=False)
        elif self._tracer.paused:
            if request is Request.ADVANCE:
                self._reporter.mark(MarkKind.ADVANCED)
                self._go(advancing=True)
        elif request is Request.PAUSE or not self._advancing:
            self._pause(MarkKind.PAUSED)
        self._reporter.flush()

    def release(self) -> None:
        """For good: the candidate is being killed."""
        self._holds = False
        self._go(advancing=False)

    def _go(self, *, advancing: bool) -> None:
        self._advancing = advancing
        self._listen()
        self._reactor.start_clock()
        self._tracer.resume()

    def _pause(self, mark: MarkKind) -> None:
        self._advancing = False
        self._listen()
        self._reactor.stop_clock()
        self._tracer.pause()
        self._reporter.mark(mark)

    def _listen(self) -> None:
        self._reporter.on_event = self._on_event if self._holds or self._advancing else None

    def _on_event(self, event: Event) -> None:
        number = event.extra.journal
        ruling = self._rules.ruling(event) if number is None else self._ledger.postings[number].ruling
        if self._holds and not ruling.permitted:
            self._holds = False
            self._pause(MarkKind.HELD)
        elif self._advancing:
            self._pause(MarkKind.PAUSED)
