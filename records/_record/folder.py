"""Makes a new record's directory. It is apart from the writer, whose signing library is slow to load."""

import os
from pathlib import Path

from tracewake.records._errors import RecordError, writing


def make_record_folder(path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            raise RecordError(f"{path} already exists, and a record is never overwritten")
        path.mkdir(mode=0o700)
