"""The samples of an Inspect AI log, as a list of their records."""

from collections.abc import Iterator
from pathlib import Path

from tracewake.flight._eval_log import read_log
from tracewake.policy._judging.verdict import Layer, LayerVerdict
from tracewake.policy._reporting.describe import label
from tracewake.records._support.text import printable
from tracewake.tui._model.record_list import RecordList, RecordListItem, summarise


def list_samples(log: Path) -> RecordList:
    """Raises RecordError if the log cannot be read."""
    return RecordList(log, [RecordListItem(it.title, it.open, it.remark) for it in read_log(log)], "sample")


def as_lines(record_list: RecordList) -> Iterator[str]:
    """One tab-separated line for each record, for use without a terminal."""
    for item in record_list.items:
        summary = summarise(item)
        overall = summary.layers and summary.layers[Layer.OVERALL]
        state = label(Layer.OVERALL, LayerVerdict(overall.state)) if overall else "running"
        yield "\t".join(map(printable, (item.title, state, str(summary.path or "-"), summary.about))).rstrip()
