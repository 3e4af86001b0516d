"""The process tree, with each process as it is at the cursor."""

from collections.abc import Iterator

from textual.content import Content

from tracewake.policy._reporting.describe import command_line, subject
from tracewake.records._support.text import printable
from tracewake.tui._model.playhead import next_of
from tracewake.tui._model.processes import ProcessNode
from tracewake.tui._model.usage import ResourceUsage
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.rows import NumberedRows


class ProcessesView(NumberedRows):
    TITLE = "Processes"
    EMPTY = "No process has been seen."

    def count(self) -> int:
        return len(self.session.processes.tree())

    def key_at(self, seq: int) -> int | None:
        event = self.session.record.event(seq)
        return (self.session.processes.row_of(event) or 0) if event and self.count() else None

    def seq_of(self, key: int) -> int:
        process = self.session.processes.tree()[key][1]
        return process.runs[0] if process.runs else process.first

    def row(self, key: int, width: int) -> Content:
        branch, process = self.session.processes.tree()[key]
        style = styles.FAINT if process.first > self.playhead.seq else ""
        run = next_of(process.runs, self.playhead.seq + 1, -1) or next(iter(process.runs), None)
        command = self._command(run) if run else f"{printable(process.program)} (forked)"
        pid = (f"{process.pid} ", styles.MUTED)
        left = Content.assemble((branch, styles.FAINT), pid, (command[:width], style))
        usage = self._usage(process)
        state = styles.line(str(usage), styles.ACCENT) if usage and not style else self._state(process)
        return styles.spread(left, state, width)

    def describe(self, key: int) -> Iterator[Content]:
        process = self.session.processes.tree()[key][1]
        yield styles.line(f"Process {process.pid}  ", "bold") + self._state(process)
        if usage := self._usage(process):
            yield styles.field("now", usage)
        elif self.session.record.growing and (reason := self.playhead.usage.failure):
            yield styles.line(f"No CPU or memory figures: {reason}.", styles.MUTED)
        yield styles.field("parent", process.parent.pid if process.parent else "the observer")
        yield styles.field("started", "") + styles.link(process.first)
        if process.last:
            yield styles.field("ended", "") + styles.link(process.last)
        yield styles.field("children", len(process.children))
        yield styles.line(f"Filter with pid:{process.pid} for its events.", styles.MUTED)
        for seq in process.runs:
            yield styles.BLANK
            yield styles.line("Ran at ", f"bold {styles.ACCENT}") + styles.link(seq)
            yield from styles.quoted(self._command(seq).encode())

    def _usage(self, process: ProcessNode) -> ResourceUsage | None:
        """The latest sample. A process that has exited has none, even if its pid is in use again."""
        return None if process.last else self.playhead.usage.by_pid.get(process.pid)

    def _command(self, seq: int) -> str:
        event = self.session.record.event(seq)
        return (command_line(event.extra.argv) or printable(event.path or b"")) if event else ""

    def _state(self, process: ProcessNode) -> Content:
        seq, record = self.playhead.seq, self.session.record
        if process.first > seq:
            return styles.line("not yet", styles.FAINT)
        if process.last and process.last <= seq and (end := record.event(process.last)):
            return styles.line(subject(end, record.workspace), styles.MUTED)
        return styles.line("running", styles.ACCENT)
