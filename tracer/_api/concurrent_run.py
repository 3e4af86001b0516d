"""A run for an evaluation's harness: its steps can overlap, be cancelled, and be the harness's own."""

import dataclasses
import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from msgspec.structs import replace

from tracewake.policy import Review
from tracewake.records._format.model import HarnessPhase, OutputChunk, ScorerInput
from tracewake.tracer._api.run import Run
from tracewake.tracer._config.options import RunOptions
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._recorder.local_session import LocalSession
from tracewake.tracer._recorder.session import Session


@dataclass(frozen=True)
class _SubmittedStep:
    max_output: int
    ended: Future[protocol.StepEnded] = field(default_factory=Future)
    output: tuple[bytearray, bytearray] = field(default_factory=lambda: (bytearray(), bytearray()))

    def joined(self, stored: bytearray, rest: bytes) -> bytes:
        """`rest` is what the record did not take. If it is as long as it can be, its start was dropped."""
        whole = rest if len(rest) >= protocol.MAX_FILE_BYTES else bytes(stored) + rest
        return whole[-self.max_output :]


class ConcurrentRun(Run):
    """Take its steps with `submit` alone. Only making it and `close` block, and any thread may call."""

    def __init__(self, options: RunOptions, scratch: tuple[bytes, ...]) -> None:
        self._scratch = scratch
        self._running: dict[int, _SubmittedStep] = {}
        self._lock = threading.Lock()
        self._closing = threading.Lock()
        self._refusal: str | None = None
        super().__init__(options)
        assert isinstance(self._session, LocalSession), "a daemon takes no steering"
        self._send = self._session.link.send
        self._pump = threading.Thread(target=self._take_notices, name="tracewake-steps", daemon=True)
        self._pump.start()

    def submit(
        self,
        order: protocol.StepCommand,
        duty: HarnessPhase | None,
        given: ScorerInput | None = None,
        max_output: int = protocol.MAX_FILE_BYTES,
    ) -> Future[protocol.StepEnded]:
        """The result's `output` has the last `max_output` bytes of each stream.

        It is a RunError if the run ends first.
        """
        with self._lock:
            if self._refusal is not None:
                raise RunError(self._refusal)
            running = self._running[order.step] = _SubmittedStep(max_output)
            self._send(order if duty is None else protocol.HarnessStep(duty, order, given))
        return running.ended

    def start_turn(self, tools: tuple[bytes, ...]) -> None:
        self._send(protocol.StartTurn(tools))

    def cancel(self, step: int) -> None:
        """Kill a step that is still running. The evidence stays valid."""
        self._send(protocol.CancelStep(step))

    def abort(self, reason: str) -> None:
        with self._lock:
            self._refusal = self._refusal or reason
        super().abort(reason)

    def close(self) -> Review:
        with self._closing:
            with self._lock:
                self._refusal = self._refusal or "the run is closed"
                running = dict(self._running)
            for step in running:
                self.cancel(step)
            wait([step.ended for step in running.values()])
            return super().close()

    def _open_session(self) -> Session:
        sandbox = replace(self._plan.sandbox, scratch=self._scratch)
        self._plan = dataclasses.replace(self._plan, sandbox=sandbox)
        return super()._open_session()

    def _next_notice(self) -> protocol.ObserverReply:
        self._pump.join()
        assert self._last is not None
        return self._last

    def _take_notices(self) -> None:
        while self._last is None:
            if isinstance(notice := super()._next_notice(), protocol.StepEnded):
                with self._lock:
                    running = self._running.pop(notice.step)
                out, err = map(running.joined, running.output, notice.output)
                running.ended.set_result(replace(notice, output=(out, err)))
        reason = self._last.message if isinstance(self._last, protocol.ObserverFailed) else self._last.aborted
        with self._lock:
            self._refusal = reason or "the run is closed"
            left, self._running = self._running, {}
        for running in left.values():
            running.ended.set_exception(RunError(self._refusal))

    def _on_output(self, output: OutputChunk) -> None:
        if running := self._running.get(output.step):
            running.output[output.descriptor - 1].extend(output.data)
            del running.output[output.descriptor - 1][: -running.max_output]
