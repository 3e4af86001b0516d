"""What is being exported, and the verdict on each of its cases."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from tracewake.exchange._export.study import FolderKind, Study, StudyCase, study_of_folder
from tracewake.policy import Review
from tracewake.policy._judging.verdict import Layer
from tracewake.policy._review.judge import Judge
from tracewake.records import Record, TracewakeError, open_record
from tracewake.records._record.discovery import MAX_RECORDS, find_records, is_record_folder


class LayerStatus(StrEnum):
    """A layer's final state, or why it has none."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INVALID = "invalid"
    UNREADABLE = "unreadable"
    NO_RECORD = "no record"
    NOT_ASKED = "not asked"


@dataclass(frozen=True)
class JudgedCase:
    case: StudyCase
    judge: Judge
    review: Review

    @property
    def record(self) -> Record:
        return self.judge.record

    @property
    def imported(self) -> str | None:
        """The format of the log that the record was imported from, or None if Tracewake traced the run."""
        return self.record.header.imported.format if self.record.header.imported else None

    def standing(self, layer: Layer = Layer.OVERALL) -> LayerStatus:
        return LayerStatus(self.review.layers[layer].state)


@dataclass(frozen=True)
class UnjudgedCase:
    case: StudyCase
    cause: str

    def standing(self, layer: Layer = Layer.OVERALL) -> LayerStatus:
        return LayerStatus.NO_RECORD if self.case.record is None else LayerStatus.UNREADABLE


@dataclass(frozen=True)
class ExportSource:
    root: Path
    study: Study
    kind: FolderKind | None = None
    left_out: tuple[str, ...] = ()
    """In a plain folder of records, the files that belong to no record."""
    tally: Counter[LayerStatus] = field(default_factory=Counter)
    """The count of each overall verdict that `judged` has yielded so far."""
    warned: dict[str, str] = field(default_factory=dict)
    """Each policy warning that `judged` has met, with the name of the first case that has it."""

    def __post_init__(self) -> None:
        if len(self.study.cases) > MAX_RECORDS:
            raise TracewakeError(f"{len(self.study.cases):,} cases are past the limit of {MAX_RECORDS:,}")

    def records(self) -> list[Path]:
        return [self.root / case.record for case in self.study.cases if case.record is not None]

    def judged(self) -> Iterator[JudgedCase | UnjudgedCase]:
        """Judge and yield the cases one at a time, so that memory does not grow with their number."""
        for case in self.study.cases:
            result = self._judge(case)
            self.tally[result.standing()] += 1
            for warning in result.review.warnings if isinstance(result, JudgedCase) else ():
                self.warned.setdefault(warning, case.name)
            yield result

    def warnings(self) -> list[str]:
        return [f"the policy of {name}: {warning}" for warning, name in self.warned.items()]

    def _judge(self, case: StudyCase) -> JudgedCase | UnjudgedCase:
        if case.record is None:
            return UnjudgedCase(case, case.absence or "it left no record")
        if Path(case.record).is_absolute() or ".." in Path(case.record).parts:
            return UnjudgedCase(case, "its record lies outside the folder")
        try:
            judge = Judge(open_record(self.root / case.record))
            return JudgedCase(case, judge, judge.judge_all())
        except TracewakeError as error:
            return UnjudgedCase(case, str(error).replace(f"{self.root}{os.sep}", ""))


def open_source(path: Path, kinds: Sequence[FolderKind] = ()) -> ExportSource:
    """Open a record, a folder of one of `kinds`, or any other folder that holds records."""
    whole = path.resolve()
    if kind := next((kind for kind in kinds if whole.is_dir() and kind.recognises(whole)), None):
        return ExportSource(whole, kind.read(whole), kind)
    if not whole.is_dir() or is_record_folder(whole):
        Judge(open_record(path))  # Raises, with the cause, if the single record is unreadable.
        return ExportSource(whole.parent, study_of_folder([whole.name], whole.name))
    found = find_records(whole)
    if not found.has_readable_record(whole):
        raise TracewakeError(f"{path} is not a record, and there is no readable record in it")
    return ExportSource(whole, study_of_folder(found.records, whole.name), left_out=found.others)
