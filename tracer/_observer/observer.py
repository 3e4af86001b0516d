"""The observer's main loop: executes the recorder's messages, from the first inventory to the last."""

import os
import signal
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct

from tracewake.records._format.model import (
    EnforcementMode,
    HarnessPhase,
    Mark,
    MarkKind,
    ScorerInput,
    UntracedActivity,
)
from tracewake.records._record.questions import Answer
from tracewake.records._record.run_control import ControlRequest
from tracewake.records._support.text import size
from tracewake.tracer._fs.databases import CommitCapture
from tracewake.tracer._fs.open_files import OpenFiles
from tracewake.tracer._ipc import messages
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._observer.bootstrap import ObserverBootstrap
from tracewake.tracer._observer.denial_notices import DenialNotices
from tracewake.tracer._observer.event_loop import EventLoop, Timer
from tracewake.tracer._observer.file_step import FileStep
from tracewake.tracer._observer.harness_steps import HarnessSteps
from tracewake.tracer._observer.launch import AttachCallback, StepLauncher, StepOutcome
from tracewake.tracer._observer.output_capture import OutputCapture
from tracewake.tracer._observer.pause import PauseController
from tracewake.tracer._observer.ptrace_loop import PtraceLoop
from tracewake.tracer._observer.stdio import CommandStdio
from tracewake.tracer._observer.waiting_calls import WaitingCalls
from tracewake.tracer._sandbox.context import SandboxContext
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.tasks import TracedProcess
from tracewake.tracer._syscalls.inherited import is_input_blocked, report_inherited

GRACE_SECONDS = 1.0
"""How long background processes may go on after the last step before they are killed."""
_REAPING_SECONDS = 10.0
_SLICE_SECONDS = 0.002
"""The longest that the ptrace loop runs before the service and the output are polled."""
_LIMIT_CHECK_SECONDS = 0.5
_KILLED = 128 + signal.SIGKILL


class RunningStep(Struct):
    number: int
    outcome: StepOutcome
    on_terminal: bool = False
    timer: Timer | None = None
    timed_out: bool = False


class Observer:
    def __init__(
        self,
        channel: MessageChannel[messages.ObserverCommand],
        bootstrap: ObserverBootstrap,
        sandbox_context: SandboxContext,
    ) -> None:
        self._spec = spec = bootstrap.start.spec
        self._channel = channel
        self._bootstrap = bootstrap
        self._sandbox_context = sandbox_context
        self._event_loop = event_loop = EventLoop()
        self._event_buffer = event_buffer = EventBuffer(channel.send)
        self._context = bootstrap.context(event_buffer, sandbox_context)
        self._tracer = PtraceLoop(
            self._context, event_loop, self._on_exit, self._on_stop, lambda: self._streams.drain()
        )
        self._pause_controller = PauseController(self._tracer, event_loop, event_buffer, bootstrap)
        self._service = bootstrap.service(event_loop, self._context)
        self._agents = self._context.agents = bootstrap.agent_reporter(event_loop, self._context)
        user, copies_files = sandbox_context.user, bootstrap.start.sandbox.mode.copies_files
        taken = partial(channel.send, messages.InputTaken()) if copies_files else None
        self._streams = CommandStdio(event_loop, user, self._on_output, taken)
        if self._context.enforcer:
            self._context.enforcer.listeners.append(
                DenialNotices(event_buffer, self._streams.terminal_is_raw)
            )
        self._waiting_calls = None
        if self._context.enforcer and spec.enforcement is EnforcementMode.ASK:
            self._waiting_calls = WaitingCalls(self._context.enforcer, event_buffer, self._tracer.release)
        self._launcher = StepLauncher(sandbox_context, bootstrap.filter, bootstrap.start)
        self._harness = HarnessSteps(self._context, sandbox_context.own_dirs, spec.limits.record_bytes)
        self._secrets = secrets = self._context.snapshotter.secrets
        self._output_capture = OutputCapture(channel.send, event_buffer, secrets, hash_only=spec.hash_only)
        self._steps: dict[int, RunningStep] = {}
        """The running steps, by the pid of each step's first process."""
        self._output_room = spec.limits.output_bytes
        self._grade_step: int | None = None
        self._aborted: str | None = None
        self._finishing = False
        self._gave_up = False

    def run(self) -> None:
        limits, snapshotter = self._spec.limits, self._context.snapshotter
        snapshotter.take_first_inventory(self._sandbox_context.own_dirs, limits.record_bytes)
        paths = map(self._bootstrap.rules.roots.path, self._bootstrap.policy.databases)
        databases = CommitCapture(paths, snapshotter, self._event_buffer)
        databases.start()
        self._event_buffer.send(messages.SandboxReady(self._sandbox_context.note))
        overdue = f"the run passed its time limit of {limits.seconds:g} s (--timeout)"
        self._event_loop.after(limits.seconds, partial(self._abort, overdue))
        self._check_limits()
        if originals := self._context.originals:
            self._event_buffer.listen(originals.open_files.on_event, originals.open_files.OPERATIONS)
            self._check_open_files(originals.open_files)
        try:
            self._serve()
        finally:
            if self._agents:
                self._agents.close()
            if self._context.originals:
                self._context.originals.finish()
        self._check_limits()
        self._streams.drain()
        self._output_capture.flush()
        if self._service:
            self._service.close()
        databases.finish()
        self._harness.end_set_up()
        snapshotter.take_last_inventory(self._sandbox_context.own_dirs)
        micros, export_error = self._event_buffer.micros, self._sandbox_context.export()
        self._event_buffer.send(messages.RunFinished(micros, self._aborted, export_error, self._untraced()))

    def _untraced(self) -> UntracedActivity | None:
        return self._context.snapshotter.outside_changes()

    def _serve(self) -> None:
        self._event_loop.watch(self._channel.wire.fileno(), self._handle_message)
        tracer, event_buffer = self._tracer, self._event_buffer
        while True:
            busy = tracer.serve(until=time.monotonic() + _SLICE_SECONDS)
            if self._finishing and (self._gave_up or not tracer.has_children):
                return
            if time.monotonic() >= event_buffer.due:
                event_buffer.flush()
            self._event_loop.turn(0 if busy else min(event_buffer.due, tracer.due) - time.monotonic())

    def _handle_message(self) -> None:
        match message := self._channel.receive():
            case messages.GradeCommand():
                self._grade_step = message.step
                self._start_step(message, HarnessPhase.SCORING, ScorerInput())
            case messages.ExecCommand() | messages.ReadFile() | messages.WriteFile() | messages.CopyFiles():
                self._start_step(message)
            case messages.HarnessStep():
                self._start_step(message.command, message.phase, message.scorer_input)
            case messages.StartTurn():
                self._harness.start(message.tools)
            case messages.CancelStep():
                for step in self._steps.values():
                    if step.number == message.step:
                        self._time_out(step)
            case messages.StdinData():
                self._streams.feed(message.data)
            case messages.TerminalInput():
                self._streams.type(message.data)
            case messages.ResizeTerminal():
                self._streams.resize(message.rows, message.columns)
            case messages.ContinueJob():
                self._continue_jobs()
            case messages.CloseOutput():
                self._streams.close(message.step, message.descriptor)
            case messages.ViewerRequest():
                self._handle_control(message.request)
            case Answer() if self._waiting_calls:
                self._waiting_calls.answer(message)
            case messages.AbortRun():
                if not message.keep_contents:
                    self._context.snapshotter.content_filter.budget = 0
                self._abort(message.reason)
            case messages.FinishRun():
                self._finishing = True
                if not message.wait_all:
                    self._event_loop.after(GRACE_SECONDS, self._kill_leftovers)
            case _:
                raise ValueError("the run has already started")

    def _continue_jobs(self) -> None:
        jobs = {pid for pid, step in self._steps.items() if step.on_terminal}
        for pid in self._tracer.pids:
            with suppress(ProcessLookupError):
                if os.getpgid(pid) in jobs:
                    os.kill(pid, signal.SIGCONT)

    def _check_open_files(self, files: OpenFiles) -> None:
        files.check()
        self._event_loop.after(_LIMIT_CHECK_SECONDS, partial(self._check_open_files, files))

    def _check_limits(self) -> None:
        if reason := self._sandbox_context.passed_limit():
            self._abort(reason)
        else:
            self._event_loop.after(_LIMIT_CHECK_SECONDS, self._check_limits)

    def _handle_control(self, request: ControlRequest) -> None:
        if self._aborted:
            return
        if request is ControlRequest.KILL:
            self._event_buffer.mark(MarkKind.KILLED, pids=self._tracer.pids)
            self._abort("a reviewer killed the run before it had ended")
        else:
            self._pause_controller.handle(request)

    def _start_step(
        self,
        message: messages.StepCommand,
        duty: HarnessPhase | None = None,
        given: ScorerInput | None = None,
    ) -> None:
        follow = partial(self._tracer.follow, step=message.step)
        if self._aborted:
            self._event_buffer.send(messages.StepEnded(message.step, _KILLED, failure=self._aborted))
            return
        self._harness.before_step(message.step, duty)
        now = self._event_buffer.next_seq, self._event_buffer.micros
        started = partial(Mark, *now, MarkKind.STEP_STARTED, message.step, duty=duty, scorer_input=given)
        if isinstance(message, messages.ExecCommand):
            self._secrets.learn_environment(message.environment)
            self._event_buffer.add_mark(started(self._secrets.in_command(message.argv)))
            self._start_command(self._agents.with_hooks(message) if self._agents else message, follow)
            # The child stops at its exec until it is resumed, so the mark is sent before the command runs.
            self._event_buffer.flush()
        else:
            step = FileStep(message)
            self._event_buffer.add_mark(started(step.argv, builtin=True))
            pid = self._launcher.launch_file_step(step, follow)
            self._steps[pid] = RunningStep(message.step, step.outcome)

    def _start_command(self, message: messages.ExecCommand, follow: AttachCallback) -> None:
        streams = self._open_streams(message)
        if message.input_file and is_input_blocked(self._context, message):
            # Reads of an fd that is open only for writing fail, so the command does not take it for empty.
            os.close(streams[0])
            streams = os.open(os.devnull, os.O_WRONLY), *streams[1:]
        try:
            pid, outcome = self._launcher.launch(message, streams, follow)
        finally:
            for fd in streams:
                os.close(fd)
        step = self._steps[pid] = RunningStep(message.step, outcome, message.terminal is not None)
        if message.input_file:
            process = TracedProcess(pid, message.step, os.path.basename(message.argv[0]))
            report_inherited(self._context, process, message)
        if message.timeout is not None:
            step.timer = self._event_loop.after(message.timeout, partial(self._time_out, step))

    def _open_streams(self, command: messages.ExecCommand) -> tuple[int, int, int]:
        return self._streams.open(command)

    def _time_out(self, step: RunningStep) -> None:
        step.timed_out = True
        self._tracer.kill(step.number)

    def _on_exit(self, process: TracedProcess, exit_code: int) -> None:
        if (step := self._steps.pop(process.pid, None)) is None:
            return
        if step.timer:
            step.timer.cancel()
        self._streams.drain()
        self._output_capture.flush(step.number)
        self._harness.end_step(step.number, exit_code)
        self._event_buffer.send(self._harness.with_output(step.outcome(exit_code, step.timed_out)))

    def _on_stop(self, process: TracedProcess) -> None:
        if (step := self._steps.get(process.pid)) and step.on_terminal:
            self._streams.drain()
            self._event_buffer.send(messages.JobSuspended())

    def _on_output(self, step: int, fd: int, data: bytes) -> None:
        if step != self._grade_step and self._harness.takes_output(step, fd, data):
            return
        if kept := data[: self._output_room]:
            self._output_room -= len(kept)
            self._output_capture.take(step, fd, kept, is_stored=step != self._grade_step)
        if len(kept) < len(data) and not self._harness.takes_excess(step, fd, data[len(kept) :]):
            limit = size(self._spec.limits.output_bytes)
            self._abort(f"the command passed its output limit of {limit} (--max-output)")

    def _abort(self, reason: str) -> None:
        if self._aborted is None:
            self._aborted = reason
            self._kill_all()
            self._event_buffer.gap(reason)

    def _kill_leftovers(self) -> None:
        if self._steps:
            self._abort(f"the run was closed in the middle of step {next(iter(self._steps.values())).number}")
        elif self._aborted is None:
            self._event_buffer.mark(MarkKind.LEFTOVERS_KILLED, pids=self._tracer.pids)
            self._kill_all()

    def _kill_all(self) -> None:
        self._tracer.kill()
        self._pause_controller.release()
        self._event_loop.after(_REAPING_SECONDS, self._give_up)

    def _give_up(self) -> None:
        """Stop waiting for killed tracees. The kernel kills any that remain when the observer exits."""
        self._gave_up = True
        if self._tracer.has_children:
            self._event_buffer.gap("some processes were still there after they had been killed")
