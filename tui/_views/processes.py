"""The process tree, with each process as it is at the cursor."""

from collections.abc import Iterator

from textual.content import Content

from tracewake.policy._words import command_line, subject
from tracewake.records._text import printable
from tracewake.tui._model.playhead import next_of
from tracewake.tui._model.processes import Process
from tracewake.tui._widgets import look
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
        style = look.FAINT if process.first > self.playhead.seq else ""
        run = next_of(process.runs, self.playhead.seq + 1, -1) or next(iter(process.runs), None)
        command = self._command(run) if run else f"{printable(process.program)} (forked)"
        left = Content.assemble(
            (branch, look.FAINT), (f"{process.pid} ", look.MUTED), (command[:width], style)
        )
        return look.spread(left, self._state(process), width)

    def describe(self, key: int) -> Iterator[Content]:
        process = self.session.processes.tree()[key][1]
        yield look.line(f"Process {process.pid}  ", "bold") + self._state(process)
        yield look.field("parent", process.parent.pid if process.parent else "the observer")
        yield look.field("started", "") + look.link(process.first)
        if process.last:
            yield look.field("ended", "") + look.link(process.last)
        yield look.field("children", len(process.children))
        yield look.line(f"Filter with pid:{process.pid} for its events.", look.MUTED)
        for seq in process.runs:
            yield look.BLANK
            yield look.line("Ran at ", f"bold {look.ACCENT}") + look.link(seq)
            yield from look.quoted(self._command(seq).encode())

    def _command(self, seq: int) -> str:
        event = self.session.record.event(seq)
        return (command_line(event.extra.argv) or printable(event.path or b"")) if event else ""

    def _state(self, process: Process) -> Content:
        seq, record = self.playhead.seq, self.session.record
        if process.first > seq:
            return look.line("not yet", look.FAINT)
        if process.last and process.last <= seq and (end := record.event(process.last)):
            return look.line(subject(end, record.workspace), look.MUTED)
        return look.line("running", look.ACCENT)
