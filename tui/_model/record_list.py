"""The records in a folder or a log, judged one after another in the background."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tracewake.policy import review
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._reporting.describe import charges
from tracewake.records import Record, RecordError, open_record
from tracewake.records._format.layout import HEADER, StreamName
from tracewake.tui._model.worker import BackgroundWorker

MAX_RECORDS = 10_000
MAX_DEPTH = 3
_MAX_NAMES = 200_000
_PACK = re.compile(
    rb"PK\x03\x04.{26}((record|policy|seal|end)\.json|chain\.jsonl|[\w-]+\.tws|contents/)", re.DOTALL
)
"""A pack can have any name, and can be cut short, so it is known by its first member."""


@dataclass(frozen=True)
class RecordSummary:
    layers: dict[Layer, LayerVerdict] | None
    """None while it is being checked, or still running."""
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


def is_record(path: Path) -> bool:
    """A record that has lost its header is still one, and must not drop out of the table."""
    if os.path.isdir(path):
        return any(os.path.lexists(path / name) for name in (HEADER, StreamName.EVENTS))
    try:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return _PACK.match(file.read(64)) is not None
    except OSError:
        return False


def find_records(folder: Path) -> list[Path]:
    found = []
    for number, path in enumerate(_below(folder, MAX_DEPTH)):
        if number >= _MAX_NAMES:
            raise RecordError(f"{folder} holds over {_MAX_NAMES:,} names; name a folder nearer the records")
        if is_record(path):
            found.append(path)
        if len(found) > MAX_RECORDS:
            raise RecordError(f"{folder} holds more than the limit of {MAX_RECORDS:,} records")
    if not found:
        raise RecordError(f"{folder} is not a record, and has none within {MAX_DEPTH} levels")
    return found


def _below(folder: Path, depth: int) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        return
    for path in paths:
        yield path
        if depth > 1 and os.path.isdir(path) and not path.is_symlink() and not is_record(path):
            yield from _below(path, depth - 1)


class RecordList(BackgroundWorker):
    def __init__(self, source: Path, items: list[RecordListItem], noun: str = "record") -> None:
        super().__init__()
        self.source = source
        self.items = items
        self.noun = noun
        self.summaries: list[RecordSummary] = []
        """For the first so many of `items`."""

    def _work(self) -> None:
        for item in self.items:
            if not self._go_on():
                return
            self.summaries.append(summarise(item))


def shelf_of_folder(folder: Path) -> RecordList:
    paths = find_records(folder)
    return RecordList(
        folder, [RecordListItem(str(path.relative_to(folder)), partial(open_record, path)) for path in paths]
    )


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
    found = charges(verdict.violations, record.workspace)
    failed = (verdict.layers[layer] for layer in (Layer.EVIDENCE, Layer.ARTIFACT, Layer.SERVICE))
    reasons = [reason.text for it in failed if it.passed is False for reason in it.reasons[:1]]
    about = "; ".join(
        dict.fromkeys([*filter(None, [remark]), *reasons, *(charge.deed for charge in found[:3])])
    )
    return RecordSummary(verdict.layers, len(record.events), len(found), started, about, path=record.path)
