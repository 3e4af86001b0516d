"""Numbers a run's steps, sends them to the observer, and waits for their results."""

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field
from msgspec.structs import replace

from tracewake.records._chain.entries import Body, EntryOrigin
from tracewake.records._format.model import HarnessPhase, OutputChunk, ScorerInput
from tracewake.records._support.text import size
from tracewake.tracer._errors import CommandError, RunError
from tracewake.tracer._ipc import messages
from tracewake.tracer._recorder.local_session import LocalSession
from tracewake.tracer._recorder.session import Session

if TYPE_CHECKING:
    from tracewake.records._record.writer import RecordWriter

OutputCallback = Callable[[OutputChunk], None]
ReplyCallback = Callable[[messages.ObserverReply], None]
_MAX_ARGUMENT_BYTES = 8 << 20
"""Bounds the message for a command's arguments and environment. execve's own limit is lower."""


class _PendingStep(Struct, frozen=True):
    max_output: int
    result: Future[messages.StepEnded] = field(default_factory=Future)
    output: tuple[bytearray, bytearray] = field(default_factory=lambda: (bytearray(), bytearray()))

    def join_output(self, recorded: bytearray, excess: bytes) -> bytes:
        """Return the end of a step's output: the `recorded` part, then the unrecorded `excess`."""
        # The observer keeps only the last MAX_FILE_BYTES of `excess`, so joining a full one could hide a cut.
        whole = excess if len(excess) >= messages.MAX_FILE_BYTES else bytes(recorded) + excess
        return whole[-self.max_output :]


class StepExecutor:
    """The one way to take a step, for `Run`, the console, `Flight` and the Inspect sandbox.

    A step's future is resolved by the thread that reads the observer's replies: the caller of `wait` or
    `finish`, or after `read_in_background` a thread of the executor's own, so that steps can overlap.
    """

    def __init__(
        self,
        open_session: Callable[[OutputCallback], Session],
        environment: Callable[[], Mapping[str, str]],
        show_output: OutputCallback | None = None,
    ) -> None:
        """`environment` gives every command's variables. With `show_output`, output is not captured."""
        self._environment = environment
        self._last_number = 0
        self._pending: dict[int, _PendingStep] = {}
        self._lock = threading.Lock()
        self._refusal: str | None = None
        self._final: messages.FinalReply | None = None
        self._reader: threading.Thread | None = None
        self.session = open_session(show_output or self._capture)

    @property
    def writer(self) -> "RecordWriter":
        """The record's writer. Raises RunError if a daemon makes the record."""
        return self._local_session().writer

    @property
    def has_finished(self) -> bool:
        return self._final is not None

    def next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def set_next_number(self, number: int) -> None:
        """Keep in line with a caller that also counts steps which do not run in the sandbox."""
        self._last_number = number - 1

    def build_command(
        self, command: Sequence[str | bytes], env: Mapping[str, str], **fields: Any
    ) -> messages.ExecCommand:
        """Check and encode a command, and give it the next step number. Raises CommandError."""
        if isinstance(command, str | bytes) or not command:
            raise CommandError('a command is a list of words, as in ["sh", "-c", "echo hello"]')
        argv, variables = tuple(map(os.fsencode, command)), {**self._environment(), **dict(env)}
        environment = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        if sum(map(len, (*argv, *environment, *environment.values()))) > _MAX_ARGUMENT_BYTES:
            limit = size(_MAX_ARGUMENT_BYTES)
            raise CommandError(f"the command and its variables are past the limit of {limit}")
        return messages.ExecCommand(step=self.next_number(), argv=argv, environment=environment, **fields)

    def submit(
        self,
        command: messages.StepCommand,
        phase: HarnessPhase | None = None,
        scorer_input: ScorerInput | None = None,
        max_output: int = sys.maxsize,
    ) -> Future[messages.StepEnded]:
        """Start a step. With a `phase`, the step is attributed to the harness and not to the agent.

        The result's `output` has the last `max_output` bytes of stdout and of stderr. If the run ends before
        the step does, the future raises RunError.
        """
        with self._lock:
            if self._refusal is not None:
                raise RunError(self._refusal)
            pending = self._pending[command.step] = _PendingStep(max_output)
            if phase is None:
                self.session.send(command)
            else:
                self._local_session().send(messages.HarnessStep(phase, command, scorer_input))
        return pending.result

    def wait(
        self, result: Future[messages.StepEnded], on_reply: ReplyCallback = lambda reply: None
    ) -> messages.StepEnded:
        """Return a step's result, reading replies on this thread unless a background thread reads them."""
        while not (self._reader or result.done()):
            on_reply(self._read_reply())
        return result.result()

    def cancel(self, step: int) -> None:
        """Kill a step's processes if it is still running. The evidence stays valid."""
        self._local_session().send(messages.CancelStep(step))

    def cancel_all(self) -> None:
        """Refuse new steps, cancel the running ones and wait for them. Needs `read_in_background`."""
        self.refuse_steps("the run is closed")
        for step in (pending := self._pending.copy()):
            self.cancel(step)
        wait([step.result for step in pending.values()])

    def refuse_steps(self, reason: str) -> None:
        """Make `submit` raise RunError from now on. The first reason is kept."""
        with self._lock:
            self._refusal = self._refusal or reason

    def start_turn(self, tool_paths: tuple[bytes, ...]) -> None:
        """End the harness's set-up. `tool_paths` are the paths that the harness's own tools use."""
        self._local_session().send(messages.StartTurn(tool_paths))

    def append_reported(self, body: Body, step: int, step_id: str) -> None:
        """Add an entry that the caller reports, and nobody observed, to the chain. No-op after the run."""
        if self._final is None:
            self.writer.chain.append(EntryOrigin.REPORTED, [body], step, step_id)

    def read_in_background(self) -> None:
        self._reader = threading.Thread(target=self._read_to_end, name="tracewake-steps", daemon=True)
        self._reader.start()

    def finish(self, *, wait_all: bool) -> messages.FinalReply:
        """End the run, wait until its record is closed, and return the observer's final reply."""
        self.session.send(messages.FinishRun(wait_all))
        if self._reader:
            self._reader.join()
        final = self._read_to_end()
        self.session.close()
        return final

    def _local_session(self) -> LocalSession:
        if not isinstance(self.session, LocalSession):
            raise RunError("a daemon alone writes the records of its runs")
        return self.session

    def _read_to_end(self) -> messages.FinalReply:
        while self._final is None:
            self._read_reply()
        return self._final

    def _read_reply(self) -> messages.ObserverReply:
        reply = self.session.next_reply()
        if isinstance(reply, messages.StepEnded):
            with self._lock:
                pending = self._pending.pop(reply.step, None)
            if pending:
                stdout, stderr = map(pending.join_output, pending.output, reply.output)
                pending.result.set_result(replace(reply, output=(stdout, stderr)))
        elif isinstance(reply, messages.FinalReply):
            reason = reply.message if isinstance(reply, messages.ObserverFailed) else reply.aborted
            with self._lock:
                self._final, self._refusal = reply, reason or "the run is closed"
                unfinished, self._pending = self._pending, {}
            for pending in unfinished.values():
                pending.result.set_exception(RunError(self._refusal))
        return reply

    def _capture(self, chunk: OutputChunk) -> None:
        if pending := self._pending.get(chunk.step):
            captured = pending.output[chunk.descriptor - 1]
            captured.extend(chunk.data)
            del captured[: -pending.max_output]
