"""The records in a folder or a log, judged one after another in the background."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tracewake.policy import review
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._reporting.describe import summarize_violations
from tracewake.records import Record, RecordError, open_record
from tracewake.records._record.discovery import MAX_DEPTH, find_records
from tracewake.tui._model.worker import BackgroundWorker

_MAX_NAMES = 200_000


@dataclass(frozen=True)
class RecordSummary:
    layers: dict[Layer, LayerVerdict] | None
    """None while the record is being checked, or its run is still going."""
    events: int = 0
    violations: int = 0
    started: str = ""
    about: str = ""
    running: bool = False
    path: Path | None = None


@dataclass(frozen=True)
class RecordListItem:
    title: str
    open: Callable[[], Record]
    """Raises RecordError."""
    remark: str = ""


class RecordList(BackgroundWorker):
    def __init__(self, source: Path, items: list[RecordListItem], noun: str = "record") -> None:
        super().__init__()
        self.source = source
        self.items = items
        self.noun = noun
        self.summaries: list[RecordSummary] = []
        """The summaries computed so far, in the order of `items`."""

    def _work(self) -> None:
        for item in self.items:
            if not self._should_continue():
                return
            self.summaries.append(summarise(item))


def list_folder(folder: Path) -> RecordList:
    try:
        found = find_records(folder, _MAX_NAMES)
    except OSError as error:
        raise RecordError(f"cannot search {folder}: {error.strerror}") from error
    if not found.has_readable_record(folder):
        raise RecordError(f"{folder} is not a record, and has none within {MAX_DEPTH} levels")
    items = [RecordListItem(name, partial(open_record, folder / name)) for name in found.records]
    return RecordList(folder, items)


def summarise(item: RecordListItem) -> RecordSummary:
    try:
        return _summarise(item.open(), item.remark)
    except Exception as error:  # One bad record must not keep the others from being judged.
        invalid = LayerVerdict(VerdictState.INVALID, (VerdictReason(str(error)),))
        return RecordSummary(dict.fromkeys(Layer, invalid), about=str(error))


def _summarise(record: Record, remark: str) -> RecordSummary:
    started = record.header.started[:19].replace("T", " ")
    if record.growing:
        return RecordSummary(None, len(record.events), 0, started, "It is still running.", True, record.path)
    verdict = review(record)
    found = summarize_violations(verdict.violations, record.workspace)
    failed = (verdict.layers[layer] for layer in (Layer.EVIDENCE, Layer.ARTIFACT, Layer.SERVICE))
    reasons = [reason.text for it in failed if it.passed is False for reason in it.reasons[:1]]
    actions = (violation.action for violation in found[:3])
    about = "; ".join(dict.fromkeys([*filter(None, [remark]), *reasons, *actions]))
    return RecordSummary(verdict.layers, len(record.events), len(found), started, about, path=record.path)
