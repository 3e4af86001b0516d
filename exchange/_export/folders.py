"""Finds the records in a plain folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tracewake.exchange._export.study import Study, StudyCase, StudyCondition
from tracewake.records import RecordError, TracewakeError, open_record
from tracewake.records._format import layout
from tracewake.records._record.pack import LOCAL_HEAD
from tracewake.records._storage.stray_files import is_stray

MAX_CASES = 10_000
MAX_DEPTH = 32
_PARTS = (layout.HEADER, layout.CHAIN, layout.StreamName.EVENTS, layout.StreamName.MARKS)


@dataclass(frozen=True)
class FolderContents:
    records: tuple[str, ...]
    """All that is a record or may have been one, so that a ruined record still counts."""
    others: tuple[str, ...]

    def study(self, title: str) -> Study:
        """Each subfolder is a condition."""
        top = "(top level)" if any("/" in name for name in self.records) else title
        cases = tuple(
            StudyCase(name=name, condition=name.rpartition("/")[0] or top, record=name)
            for name in self.records
        )
        conditions = tuple(map(StudyCondition, dict.fromkeys(case.condition for case in cases)))
        return Study(title=title, conditions=conditions, cases=cases)


def is_record_folder(path: Path) -> bool:
    return any(os.path.lexists(path / part) for part in _PARTS)


def opens(path: Path) -> bool:
    try:
        open_record(path)
    except RecordError:
        return False
    return True


def find_records(folder: Path) -> FolderContents:
    records: list[str] = []
    others: list[str] = []
    for path, counts in _search(folder, 1):
        (records if counts else others).append(path.relative_to(folder).as_posix())
        if len(records) > MAX_CASES:
            raise TracewakeError(f"{folder} holds more records than the limit of {MAX_CASES:,}")
    return FolderContents(tuple(records), tuple(others))


def _search(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it counts as a record."""
    if depth > MAX_DEPTH:
        raise TracewakeError(f"{folder} is nested past the limit of {MAX_DEPTH} folders")
    paths = sorted(folder.iterdir())
    records = {path for path in paths if not is_stray(path.name) and _is_record(path)}
    for path in paths:
        if path in records:
            yield path, True
        elif path.name.startswith(".") or is_stray(path.name) or _is_file_or_link(path):
            yield path, False
        elif os.access(path, os.R_OK | os.X_OK) and not all(map(is_stray, os.listdir(path))):
            yield from _search(path, depth + 1)
        else:
            # An empty folder or a dead link beside records may be a lost one, and so may a closed folder.
            yield path, bool(records) or (os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK))


def _is_file_or_link(path: Path) -> bool:
    return os.path.exists(path) and (path.is_symlink() or not path.is_dir())


def _is_record(path: Path) -> bool:
    """A pack may have any name. Its first member tells, even if the rest is lost."""
    if is_record_folder(path) or path.suffix == ".twk":
        return True
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        head = file.read(64)
    return head.startswith(b"PK") and (head.startswith(layout.CHAIN.encode(), LOCAL_HEAD.size) or opens(path))
