"""Special handling of the steps that an evaluation harness runs: set-up, tooling and scoring."""

from msgspec.structs import replace

from tracewake.records._format.model import HarnessPhase, MarkKind
from tracewake.tracer._ipc.messages import MAX_FILE_BYTES, StepEnded
from tracewake.tracer._syscalls.syscall import TraceContext


class HarnessSteps:
    """Keeps what set-up and scoring steps write and print out of the record: it may hold the answers."""

    def __init__(self, context: TraceContext, directories: tuple[bytes, ...], record_limit: int) -> None:
        self._event_buffer = context.event_buffer
        self._snapshotter = context.snapshotter
        self._directories = directories
        self._record_limit = record_limit
        self._last: HarnessPhase | None = None
        """The phase of the latest step, not counting tooling steps."""
        self._output: dict[int, tuple[bytearray, bytearray] | None] = {}
        """The stdout and stderr of each harness step, or None once the step has ended."""
        self._excess: dict[int, tuple[bytearray, bytearray]] = {}
        """For each running step of the agent, the tail of what it printed past the output limit."""
        self._has_harness = False

    def start(self, tools: tuple[bytes, ...]) -> None:
        self._has_harness = True
        self.end_set_up()
        self._event_buffer.mark(MarkKind.TURN_STARTED, tools=tools)

    def before_step(self, step: int, phase: HarnessPhase | None) -> None:
        (self._excess if phase is None else self._output)[step] = bytearray(), bytearray()
        if phase is HarnessPhase.TOOLING or phase is self._last:
            return
        self.end_set_up()
        if phase is HarnessPhase.SCORING:
            self._snapshotter.record_all_versions(self._directories)
            self._event_buffer.mark(MarkKind.INVENTORY_TAKEN)
        self._last = phase
        self._snapshotter.keeps_versions = phase is not HarnessPhase.SET_UP
        self._snapshotter.hides_unreadable = phase is HarnessPhase.SCORING

    def takes_output(self, step: int, fd: int, data: bytes) -> bool:
        _keep_end(self._output.get(step), fd, data)
        return step in self._output

    def takes_excess(self, step: int, fd: int, data: bytes) -> bool:
        """Keep the tail of output past the limit. Return False if there is no harness: the run aborts."""
        if self._has_harness:
            _keep_end(self._excess.get(step), fd, data)
        return self._has_harness

    def end_step(self, step: int, exit_code: int) -> None:
        is_cut = any(self._excess.get(step, ()))
        self._event_buffer.mark(MarkKind.STEP_ENDED, step, exit_code=exit_code, output_cut=is_cut)

    def with_output(self, ended: StepEnded) -> StepEnded:
        output = self._excess.pop(ended.step, None) or self._output.get(ended.step)
        if ended.step in self._output:
            self._output[ended.step] = None
        return replace(ended, output=(bytes(output[0]), bytes(output[1]))) if output else ended

    def end_set_up(self) -> None:
        if self._last is HarnessPhase.SET_UP:
            self._last, self._snapshotter.keeps_versions = None, True
            self._snapshotter.reset_baseline(self._directories, self._record_limit)


def _keep_end(output: tuple[bytearray, bytearray] | None, fd: int, data: bytes) -> None:
    if output:
        output[fd - 1].extend(data)
        del output[fd - 1][:-MAX_FILE_BYTES]
