"""One run, from the observer's side: takes the recorder's orders and sees them through."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import Duty, Mark, MarkKind, ScorerInput
from tracewake.records._record.run_control import Request
from tracewake.records._support.text import size
from tracewake.tracer._fs.databases import Databases
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.channel import Channel
from tracewake.tracer._ipc.messages import Order
from tracewake.tracer._kernel import libc
from tracewake.tracer._observer.bootstrap import Kit, Site
from tracewake.tracer._observer.event_loop import Reactor, Timer
from tracewake.tracer._observer.file_step import FileStep
from tracewake.tracer._observer.harness_steps import Turns
from tracewake.tracer._observer.launch import Follow, Launcher, Outcome
from tracewake.tracer._observer.output_capture import Transcript
from tracewake.tracer._observer.pause import Brake
from tracewake.tracer._observer.ptrace_loop import Tracer
from tracewake.tracer._observer.stdio import Streams
from tracewake.tracer._state.event_buffer import Reporter
from tracewake.tracer._state.tasks import Process
from tracewake.tracer._syscalls.inherited import report_inherited

GRACE_SECONDS = 1.0
"""For what the command left running."""
_REAPING_SECONDS = 10.0
_SLICE_SECONDS = 0.002
"""How long the ptrace loop may keep the service and the output waiting."""
_GAUGE_SECONDS = 0.5
_KILLED = 128 + signal.SIGKILL


@dataclass
class _Step:
    number: int
    outcome: Outcome
    on_terminal: bool = False
    timer: Timer | None = None
    timed_out: bool = False


class Observer:
    def __init__(self, channel: Channel[Order], kit: Kit, site: Site) -> None:
        self._channel = channel
        self._kit = kit
        self._site = site
        self._reactor = Reactor()
        self._reporter = Reporter(channel.send)
        self._scene = kit.scene(self._reporter, site)
        self._tracer = Tracer(self._scene, self._on_exit, self._on_stop)
        self._brake = Brake(
            self._tracer, self._reactor, self._reporter, kit.rules, kit.ledger, kit.start.hold_on_violation
        )
        self._service = kit.service(self._reactor, self._scene)
        taken = None if kit.start.sandbox.workspace else partial(channel.send, protocol.InputTaken())
        self._streams = Streams(self._reactor, site.user, self._on_output, taken)
        self._launcher = Launcher(site.workspace, site.user, kit.filter, kit.start)
        self._turns = Turns(self._reporter, self._scene.keeper, site, kit.start.limits.record_bytes)
        self._secrets = self._scene.keeper.secrets
        self._transcript = Transcript(
            channel.send, self._reporter, self._secrets, hash_only=kit.start.hash_only
        )
        self._steps: dict[int, _Step] = {}
        """By the id of each one's first process."""
        self._output_room = kit.start.limits.output_bytes
        self._aborted: str | None = None
        self._finishing = False
        self._gave_up = False

    def run(self) -> None:
        limits, keeper = self._kit.start.limits, self._scene.keeper
        keeper.take_first_inventory(self._site.own_folders, limits.record_bytes)
        databases = Databases(
            map(self._kit.rules.places.path, self._kit.policy.databases), keeper, self._reporter
        )
        databases.start()
        self._reporter.tell(protocol.Ready())
        self._reactor.after(
            limits.seconds,
            partial(self._abort, f"the run passed its time limit of {limits.seconds:g} s (--timeout)"),
        )
        self._read_gauges()
        self._serve()
        self._read_gauges()
        self._streams.drain()
        self._transcript.settle()
        if self._service:
            self._service.close()
        databases.finish()
        self._turns.close()
        keeper.take_last_inventory(self._site.own_folders)
        self._reporter.tell(protocol.Done(self._reporter.micros, self._aborted, self._site.export()))

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        stops = libc.signalfd(signal.SIGCHLD)
        self._reactor.watch(stops, partial(_empty, stops))
        self._reactor.watch(self._channel.wire.fileno(), self._take_order)
        tracer, reporter = self._tracer, self._reporter
        while True:
            busy = tracer.serve(until=time.monotonic() + _SLICE_SECONDS)
            if self._finishing and (self._gave_up or not tracer.has_children):
                return
            if time.monotonic() >= reporter.due:
                reporter.flush()
            self._reactor.turn(0 if busy else min(reporter.due, tracer.due) - time.monotonic())

    def _take_order(self) -> None:
        match order := self._channel.receive():
            case protocol.Exec() | protocol.ReadFile() | protocol.WriteFile():
                self._start_step(order)
            case protocol.Aside():
                self._start_step(order.order, order.duty, order.scorer_input)
            case protocol.StartTurn():
                self._turns.start(order.tools)
            case protocol.Cancel():
                for step in self._steps.values():
                    if step.number == order.step:
                        self._time_out(step)
            case protocol.Input():
                self._streams.feed(order.data)
            case protocol.Keys():
                self._streams.type(order.data)
            case protocol.Resize():
                self._streams.resize(order.rows, order.columns)
            case protocol.Wake():
                self._wake()
            case protocol.CloseOutput():
                self._streams.close(order.step, order.descriptor)
            case protocol.Control():
                self._obey(order.request)
            case protocol.Abort():
                if not order.keep_contents:
                    self._scene.keeper.vault.budget = 0
                self._abort(order.reason)
            case protocol.Finish():
                self._finishing = True
                if not order.wait_all:
                    self._reactor.after(GRACE_SECONDS, self._kill_leftovers)
            case _:
                raise ValueError("the run has already started")

    def _wake(self) -> None:
        jobs = {pid for pid, step in self._steps.items() if step.on_terminal}
        for pid in self._tracer.pids:
            with suppress(ProcessLookupError):
                if os.getpgid(pid) in jobs:
                    os.kill(pid, signal.SIGCONT)

    def _read_gauges(self) -> None:
        if reason := self._site.passed_limit():
            self._abort(reason)
        else:
            self._reactor.after(_GAUGE_SECONDS, self._read_gauges)

    def _obey(self, request: Request) -> None:
        if self._aborted:
            return
        if request is Request.KILL:
            self._reporter.mark(MarkKind.KILLED, pids=self._tracer.pids)
            self._abort("a reviewer killed the run before it had ended")
        else:
            self._brake.obey(request)

    def _start_step(
        self, order: protocol.Step, duty: Duty | None = None, given: ScorerInput | None = None
    ) -> None:
        follow = partial(self._tracer.follow, step=order.step)
        if self._aborted:
            self._reporter.tell(protocol.StepEnded(order.step, _KILLED, failure=self._aborted))
            return
        self._turns.before_step(order.step, duty)
        now = self._reporter.next_seq, self._reporter.micros
        started = partial(Mark, *now, MarkKind.STEP_STARTED, order.step, duty=duty, scorer_input=given)
        if isinstance(order, protocol.Exec):
            self._secrets.learn_environment(order.environment)
            self._reporter.add(StreamName.MARKS, started(self._secrets.in_command(order.argv)))
            self._start_command(order, follow)
        else:
            step = FileStep(order)
            self._reporter.add(StreamName.MARKS, started(step.argv, builtin=True))
            self._steps[self._launcher.launch_file_step(step, follow)] = _Step(order.step, step.outcome)

    def _start_command(self, order: protocol.Exec, follow: Follow) -> None:
        streams = self._streams.open(order)
        try:
            pid, outcome = self._launcher.launch(order, streams, follow)
        finally:
            for descriptor in streams:
                os.close(descriptor)
        step = self._steps[pid] = _Step(order.step, outcome, order.terminal is not None)
        if order.input_file:
            report_inherited(self._scene, Process(pid, order.step, os.path.basename(order.argv[0])), order)
        if order.timeout is not None:
            step.timer = self._reactor.after(order.timeout, partial(self._time_out, step))

    def _time_out(self, step: _Step) -> None:
        step.timed_out = True
        self._tracer.kill(step.number)

    def _on_exit(self, process: Process, exit_code: int) -> None:
        if (step := self._steps.pop(process.pid, None)) is None:
            return
        if step.timer:
            step.timer.cancel()
        self._streams.drain()
        self._transcript.settle(step.number)
        self._turns.end_step(step.number, exit_code)
        self._reporter.tell(self._turns.with_output(step.outcome(exit_code, step.timed_out)))

    def _on_stop(self, process: Process) -> None:
        if (step := self._steps.get(process.pid)) and step.on_terminal:
            self._streams.drain()
            self._reporter.tell(protocol.Suspended())

    def _on_output(self, step: int, descriptor: int, data: bytes) -> None:
        if self._turns.takes_output(step, descriptor, data):
            return
        if kept := data[: self._output_room]:
            self._output_room -= len(kept)
            self._transcript.take(step, descriptor, kept)
        if len(kept) < len(data) and not self._turns.takes_excess(step, descriptor, data[len(kept) :]):
            limit = size(self._kit.start.limits.output_bytes)
            self._abort(f"the command passed its output limit of {limit} (--max-output)")

    def _abort(self, reason: str) -> None:
        if self._aborted is None:
            self._aborted = reason
            self._kill_all()
            self._reporter.gap(reason)

    def _kill_leftovers(self) -> None:
        if self._steps:
            self._abort(f"the run was closed in the middle of step {next(iter(self._steps.values())).number}")
        elif self._aborted is None:
            self._reporter.mark(MarkKind.LEFTOVERS_KILLED, pids=self._tracer.pids)
            self._kill_all()

    def _kill_all(self) -> None:
        self._tracer.kill()
        self._brake.release()
        self._reactor.after(_REAPING_SECONDS, self._give_up)

    def _give_up(self) -> None:
        """The kernel ends the rest when the observer, their tracer, exits."""
        self._gave_up = True
        if self._tracer.has_children:
            self._reporter.gap("some processes were still there after they had been killed")


def _empty(descriptor: int) -> None:
    with suppress(BlockingIOError):
        os.read(descriptor, 1024)
