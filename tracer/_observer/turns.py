"""What the observer does differently for the steps that an evaluation's harness takes for itself."""

from msgspec.structs import replace

from tracewake.records._layout import StreamName
from tracewake.records._model import Duty, Mark, MarkKind
from tracewake.tracer._files.keeper import Keeper
from tracewake.tracer._observer.kit import Site
from tracewake.tracer._protocol import MAX_FILE_BYTES, StepEnded
from tracewake.tracer._reporter import Reporter


class Turns:
    """A set-up and a scorer handle the answers, so what they write and print stays out of the record."""

    def __init__(self, reporter: Reporter, keeper: Keeper, site: Site, record_limit: int) -> None:
        self._reporter = reporter
        self._keeper = keeper
        self._folders = site.own_folders
        self._record_limit = record_limit
        self._last: Duty | None = None
        """Of the latest step, apart from tooling."""
        self._output: dict[int, tuple[bytearray, bytearray] | None] = {}
        """For each uncharged step. None once it has ended."""

    def start(self, tools: tuple[bytes, ...]) -> None:
        reporter = self._reporter
        self._end_set_up()
        mark = Mark(reporter.next_seq, reporter.micros, MarkKind.TURN_STARTED, tools=tools)
        reporter.add(StreamName.MARKS, mark)

    def before_step(self, step: int, duty: Duty | None) -> None:
        if duty is not None:
            self._output[step] = bytearray(), bytearray()
        if duty is Duty.TOOLING or duty is self._last:
            return
        self._end_set_up()
        if duty is Duty.SCORING:
            self._keeper.take_stock(self._folders)
            self._reporter.mark(MarkKind.STOCK_TAKEN)
        self._last = duty
        self._keeper.keeps_versions = duty is not Duty.SET_UP
        self._keeper.by_name = duty is Duty.SCORING

    def takes_output(self, step: int, descriptor: int, data: bytes) -> bool:
        if output := self._output.get(step):
            output[descriptor - 1].extend(data)
            del output[descriptor - 1][:-MAX_FILE_BYTES]
        return step in self._output

    def with_output(self, ended: StepEnded) -> StepEnded:
        if (output := self._output.get(ended.step)) is None:
            return ended
        self._output[ended.step] = None
        return replace(ended, output=(bytes(output[0]), bytes(output[1])))

    def close(self) -> None:
        self._end_set_up()

    def _end_set_up(self) -> None:
        if self._last is Duty.SET_UP:
            self._last, self._keeper.keeps_versions = None, True
            self._keeper.start_over(self._folders, self._record_limit)
