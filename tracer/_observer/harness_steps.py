"""Special handling of the steps that an evaluation harness runs: set-up, tooling and scoring."""

from msgspec.structs import replace

from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import HarnessPhase, Mark, MarkKind
from tracewake.tracer._fs.snapshots import Snapshotter
from tracewake.tracer._ipc.messages import MAX_FILE_BYTES, StepEnded
from tracewake.tracer._sandbox.context import SandboxContext
from tracewake.tracer._state.event_buffer import EventBuffer


class HarnessSteps:
    """Keeps what set-up and scoring steps write and print out of the record: it may hold the answers."""

    def __init__(
        self,
        event_buffer: EventBuffer,
        snapshotter: Snapshotter,
        sandbox_context: SandboxContext,
        record_limit: int,
    ) -> None:
        self._event_buffer = event_buffer
        self._snapshotter = snapshotter
        self._folders = sandbox_context.own_folders
        self._record_limit = record_limit
        self._last: HarnessPhase | None = None
        """The phase of the latest step, not counting tooling steps."""
        self._output: dict[int, tuple[bytearray, bytearray] | None] = {}
        """The stdout and stderr of each harness step, or None once the step has ended."""
        self._excess: dict[int, tuple[bytearray, bytearray]] = {}
        """For each running step of the agent, the tail of what it printed past the output limit."""
        self._has_harness = False

    def start(self, tools: tuple[bytes, ...]) -> None:
        event_buffer, self._has_harness = self._event_buffer, True
        self._end_set_up()
        mark = Mark(event_buffer.next_seq, event_buffer.micros, MarkKind.TURN_STARTED, tools=tools)
        event_buffer.add(StreamName.MARKS, mark)

    def before_step(self, step: int, duty: HarnessPhase | None) -> None:
        (self._excess if duty is None else self._output)[step] = bytearray(), bytearray()
        if duty is HarnessPhase.TOOLING or duty is self._last:
            return
        self._end_set_up()
        if duty is HarnessPhase.SCORING:
            self._snapshotter.take_stock(self._folders)
            self._event_buffer.mark(MarkKind.STOCK_TAKEN)
        self._last = duty
        self._snapshotter.keeps_versions = duty is not HarnessPhase.SET_UP
        self._snapshotter.by_name = duty is HarnessPhase.SCORING

    def takes_output(self, step: int, descriptor: int, data: bytes) -> bool:
        _keep_end(self._output.get(step), descriptor, data)
        return step in self._output

    def takes_excess(self, step: int, descriptor: int, data: bytes) -> bool:
        """Keep the tail of output past the limit. Return False if there is no harness: the run aborts."""
        if self._has_harness:
            _keep_end(self._excess.get(step), descriptor, data)
        return self._has_harness

    def end_step(self, step: int, exit_code: int) -> None:
        event_buffer, is_cut = self._event_buffer, any(self._excess.get(step, ()))
        mark = Mark(
            event_buffer.next_seq,
            event_buffer.micros,
            MarkKind.STEP_ENDED,
            step,
            exit_code=exit_code,
            output_cut=is_cut,
        )
        event_buffer.add(StreamName.MARKS, mark)

    def with_output(self, ended: StepEnded) -> StepEnded:
        output = self._excess.pop(ended.step, None) or self._output.get(ended.step)
        if ended.step in self._output:
            self._output[ended.step] = None
        return replace(ended, output=(bytes(output[0]), bytes(output[1]))) if output else ended

    def close(self) -> None:
        self._end_set_up()

    def _end_set_up(self) -> None:
        if self._last is HarnessPhase.SET_UP:
            self._last, self._snapshotter.keeps_versions = None, True
            self._snapshotter.start_over(self._folders, self._record_limit)


def _keep_end(output: tuple[bytearray, bytearray] | None, descriptor: int, data: bytes) -> None:
    if output:
        output[descriptor - 1].extend(data)
        del output[descriptor - 1][:-MAX_FILE_BYTES]
