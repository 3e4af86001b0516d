"""A folder of records, or the samples of a log, as a table of their layers."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.coordinate import Coordinate
from textual.widgets import DataTable, Static

from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictState
from tracewake.policy._reporting.describe import label
from tracewake.records import TracewakeError
from tracewake.records._support.text import plural, printable
from tracewake.tui._model.record_list import RecordList, RecordSummary, list_folder
from tracewake.tui._screens.base import BaseScreen, hidden
from tracewake.tui._screens.compare import CompareScreen
from tracewake.tui._screens.live import screen_for
from tracewake.tui._widgets import styles

_COLUMNS = ("Record", *Layer, "Violations", "Events", "Started")
_SHORT = dict(zip(_COLUMNS[1:], ("Evid", "File", "Serv", "Behv", "All", "Viol"), strict=False))
_WORST_FIRST = (
    VerdictState.INVALID,
    VerdictState.REJECTED,
    VerdictState.PENDING,
    VerdictState.NOT_ASKED,
    VerdictState.ACCEPTED,
)
_UNCHECKED = RecordSummary(None)
_WIDE = 130


class RecordTable(DataTable[Text]):
    HELP_TITLE = "In the table"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "select_cursor", "open", tooltip="Replay this record"),
        hidden("j", "cursor_down", "Down one row"),
        hidden("k", "cursor_up", "Up one row"),
        hidden("g", "scroll_top", "To the first row"),
        hidden("G", "scroll_bottom", "To the last row"),
    ]


class FolderScreen(BaseScreen):
    HELP_TITLE = "The folder"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "mark", "mark", tooltip="Mark this record for comparing"),
        Binding("c", "compare", "compare", tooltip="Compare the marked record with this one"),
        Binding("s", "next_sort", "sort", tooltip="Sort by the next column"),
        Binding("r", "reverse", "reverse", tooltip="Reverse the order"),
        *(hidden(str(number), f"sort({number})", f"Sort by {name}") for number, name in enumerate(_COLUMNS)),
    ]

    def __init__(self, source: Path | RecordList) -> None:
        """Raises RecordError for a folder that holds no record."""
        super().__init__()
        self.record_list = source if isinstance(source, RecordList) else list_folder(source)
        self._table = RecordTable(cursor_type="row", cursor_foreground_priority="renderable")
        self._order = list(range(len(self.record_list.items)))
        self._column, self._reversed = 0, False
        self._marked: list[int] = []
        self._filled = 0

    def compose(self) -> ComposeResult:
        yield Static(id="heading")
        yield self._table
        yield Static(id="about")
        yield self.keys

    def on_mount(self) -> None:
        self.call_after_refresh(self.record_list.start)
        self.set_interval(0.2, self.tick)
        self.app.theme_changed_signal.subscribe(self, lambda _: self._rebuild())

    def on_unmount(self) -> None:
        self.record_list.stop()

    def on_resize(self) -> None:
        self._rebuild()

    def tick(self) -> None:
        fresh = range(self._filled, len(self.record_list.summaries))
        self._filled = fresh.stop
        if fresh and self._column and fresh.stop == len(self._order):
            self._rebuild()
        elif fresh:
            for number in fresh:
                self._update_row(number)
            self._describe()

    def on_data_table_header_selected(self, event: DataTable.HeaderSelected) -> None:
        self.action_sort(event.column_index)

    def on_data_table_row_highlighted(self) -> None:
        self._describe()

    def on_data_table_row_selected(self) -> None:
        if self.is_active:  # A second `enter` may be queued while the first one opens the record.
            self._open(self._current)

    def action_sort(self, column: int) -> None:
        self._column, self._reversed = column, column == self._column and not self._reversed
        self._rebuild()

    def action_next_sort(self) -> None:
        self.action_sort((self._column + 1) % len(self._widths()))

    def action_reverse(self) -> None:
        self.action_sort(self._column)

    def action_mark(self) -> None:
        before, current = self._marked, self._current
        others = [it for it in before if it != current]
        self._marked = others if current in before else [*before[-1:], current]
        for number in (*before, current):
            self._update_row(number)

    def action_compare(self) -> None:
        pair = list(dict.fromkeys([*self._marked, self._current]))[:2]
        if len(pair) == 2:
            self._open(*pair)
        else:
            self.show_message("Mark one record with space, move to another, and press c.")

    @property
    def _current(self) -> int:
        return self._order[self._table.cursor_row]

    def _open(self, *numbers: int) -> None:
        try:
            first, *others = (self.record_list.items[number].open() for number in numbers)
            self.app.push_screen(CompareScreen(first, others[0]) if others else screen_for(first))
        except TracewakeError as error:
            self.show_error(str(error))

    def _summary(self, number: int) -> RecordSummary:
        return self.record_list.summaries[number] if number < self._filled else _UNCHECKED

    def _title(self, number: int) -> str:
        return printable(self.record_list.items[number].title)

    def _rank(self, number: int) -> tuple[object, ...]:
        summary = self._summary(number)
        states = [summary.layers[layer].state if summary.layers else VerdictState.PENDING for layer in Layer]
        severities = map(_WORST_FIRST.index, states)
        ranks = number, *severities, -summary.violations, -summary.events, summary.started
        return ranks[self._column], number

    def _widths(self) -> list[int]:
        """The column widths. A narrow terminal gets only each verdict's symbol, and no start time."""
        wide = self.size.width >= _WIDE
        rest = [11] * 6 + [9, 19] if wide else [5] * 6 + [7]
        room = self.size.width - sum(width + 2 for width in rest) - 4
        return [max(12, min(room, 60)), *rest]

    def _cells(self, number: int) -> list[Text]:
        summary, widths, colours = self._summary(number), self._widths(), self.app.theme_variables
        name = ("◆ " if number in self._marked else "  ") + self._title(number)
        cells = [Text(name, overflow="ellipsis", no_wrap=True)]
        for layer in Layer:
            if summary.layers is None:
                text, colour = "● running" if summary.running else "… checking", ""
            else:
                state = summary.layers[layer].state
                text, colour = label(layer, LayerVerdict(state)), colours.get(styles.STATES[state][1:], "")
            cells.append(Text(text if widths[1] > len("✓ valid") else f"  {text[0]}", colour[:7]))
        counts = (f"{count:,}" if summary.started else "" for count in (summary.violations, summary.events))
        cells += [*(Text(count, justify="right") for count in counts), Text(printable(summary.started))]
        return cells[: len(widths)]

    def _update_row(self, number: int) -> None:
        if self._table.row_count:
            row = self._order.index(number)
            for column, cell in enumerate(self._cells(number)):
                self._table.update_cell_at(Coordinate(row, column), cell)

    def _rebuild(self) -> None:
        table, current = self._table, self._current
        self._order.sort(key=self._rank, reverse=self._reversed)
        table.clear(columns=True)
        for column, (name, width) in enumerate(zip(_COLUMNS, self._widths(), strict=False)):
            arrow = ("▲" if self._reversed else "▼") if column == self._column else ""
            table.add_column((_SHORT.get(name, name) if len(name) >= width else name) + arrow, width=width)
        table.add_rows(map(self._cells, self._order))
        table.move_cursor(row=self._order.index(current))
        self._describe()

    def _describe(self) -> None:
        summaries, total = self.record_list.summaries[: self._filled], len(self._order)
        states = Counter(it.layers[Layer.OVERALL].state for it in summaries if it.layers)
        present = (state for state in VerdictState if states[state])
        counts = [styles.line(f"{it.symbol} {states[it]:,} {it}", styles.STATES[it]) for it in present]
        waiting = f"… {total - len(summaries):,} checking" * (len(summaries) < total)
        size = styles.line(plural(total, self.record_list.noun))
        right = styles.joined([size, *counts, styles.line(waiting, styles.MUTED)])
        heading = styles.spread(styles.line(str(self.record_list.source), "bold"), right, self.size.width - 2)
        self.query_one("#heading", Static).update(heading)
        current = self._current
        about = styles.line(self._title(current), "bold"), styles.line(self._summary(current).about)
        self.query_one("#about", Static).update(styles.joined(about, "\n"))
