"""Pauses, steps and continues the tracees for a reviewer, and marks each such action in the record."""

from tracewake.records import Event
from tracewake.records._format.model import MarkKind
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._observer.bootstrap import ObserverBootstrap
from tracewake.tracer._observer.event_loop import EventLoop
from tracewake.tracer._observer.ptrace_loop import PtraceLoop
from tracewake.tracer._state.event_buffer import EventBuffer


class PauseController:
    def __init__(
        self,
        tracer: PtraceLoop,
        event_loop: EventLoop,
        event_buffer: EventBuffer,
        bootstrap: ObserverBootstrap,
    ) -> None:
        self._tracer = tracer
        self._event_loop = event_loop
        self._event_buffer = event_buffer
        self._rules = bootstrap.rules
        self._service_judge = bootstrap.service_judge
        self._holds = bootstrap.start.spec.hold_on_violation
        self._advancing = False
        self._listen()

    def handle(self, request: ControlRequest) -> None:
        if request is ControlRequest.CONTINUE:
            if self._tracer.paused or self._advancing:
                self._event_buffer.mark(MarkKind.CONTINUED)
                self._go(advancing=False)
        elif self._tracer.paused:
            if request is ControlRequest.ADVANCE:
                self._event_buffer.mark(MarkKind.ADVANCED)
                self._go(advancing=True)
        elif request is ControlRequest.PAUSE or not self._advancing:
            self._pause(MarkKind.PAUSED)
        self._event_buffer.flush()

    def release(self) -> None:
        """Resume the tracees and stop pausing on violations, because the run is being killed."""
        self._holds = False
        self._go(advancing=False)

    def _go(self, *, advancing: bool) -> None:
        self._advancing = advancing
        self._listen()
        self._event_loop.start_clock()
        self._tracer.resume()

    def _pause(self, mark: MarkKind) -> None:
        self._advancing = False
        self._listen()
        self._event_loop.stop_clock()
        self._tracer.pause()
        self._event_buffer.mark(mark)

    def _listen(self) -> None:
        self._event_buffer.on_event = self._on_event if self._holds or self._advancing else None

    def _on_event(self, event: Event) -> None:
        if (number := event.extra.journal) is None:
            ruling = self._rules.ruling(event)
        else:
            assert self._service_judge
            ruling = self._service_judge.request_rulings[number].ruling
        if self._holds and not ruling.permitted:
            self._holds = False
            self._pause(MarkKind.HELD)
        elif self._advancing:
            self._pause(MarkKind.PAUSED)
