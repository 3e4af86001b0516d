"""Finds the records in a plain folder."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tracewake.exchange._export.study import Case, Condition, Study
from tracewake.records import RecordError, TracewakeError, open_record
from tracewake.records import _layout as layout

MAX_CASES = 10_000
MAX_DEPTH = 32
_PARTS = (layout.HEADER, layout.CHAIN, layout.StreamName.EVENTS, layout.StreamName.MARKS)


@dataclass(frozen=True)
class Found:
    records: tuple[str, ...]
    """All that is a record or may have been one, so that a ruined record still counts."""
    others: tuple[str, ...]

    def study(self, title: str) -> Study:
        """Each subfolder is a condition."""
        cases = tuple(
            Case(name=name, condition=name.rpartition("/")[0] or title, record=name) for name in self.records
        )
        conditions = tuple(map(Condition, dict.fromkeys(case.condition for case in cases)))
        return Study(title=title, conditions=conditions, cases=cases)


def is_record_folder(path: Path) -> bool:
    return any(os.path.lexists(path / part) for part in _PARTS)


def opens(path: Path) -> bool:
    try:
        open_record(path)
    except RecordError:
        return False
    return True


def find_records(folder: Path) -> Found:
    records: list[str] = []
    others: list[str] = []
    for path, counts in _search(folder, 1):
        (records if counts else others).append(path.relative_to(folder).as_posix())
        if len(records) > MAX_CASES:
            raise TracewakeError(f"{folder} holds more records than the limit of {MAX_CASES:,}")
    return Found(tuple(records), tuple(others))


def _search(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    if depth > MAX_DEPTH:
        raise TracewakeError(f"{folder} is nested past the limit of {MAX_DEPTH} folders")
    for path in sorted(folder.iterdir()):
        if is_record_folder(path) or path.suffix == ".twk":
            yield path, True
        elif path.name.startswith("."):
            yield path, False
        elif not os.path.isdir(path):
            yield path, not os.path.exists(path) or _is_pack(path)
        elif path.is_symlink():
            yield path, False
        elif _is_empty_or_closed(path):
            yield path, True
        else:
            yield from _search(path, depth + 1)


def _is_pack(path: Path) -> bool:
    """Under any name. Its first member tells, even if the rest is lost."""
    if not path.is_file():
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(64)
    except OSError:
        return True
    return (head.startswith(b"PK") and head[30:].startswith(layout.CHAIN.encode())) or (
        zipfile.is_zipfile(path) and opens(path)
    )


def _is_empty_or_closed(path: Path) -> bool:
    try:
        return not os.listdir(path)
    except OSError:
        return True
