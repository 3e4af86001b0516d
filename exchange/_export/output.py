"""Writes an export's output file atomically, and never overwrites a file."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tracewake.records import TracewakeError


def require_new(out: Path, records: Iterable[Path] = ()) -> None:
    if os.path.lexists(out):
        raise TracewakeError(f"{out} already exists, and is never overwritten")
    resolved = out.resolve()
    for record in records:
        if resolved.is_relative_to(os.path.realpath(record)):
            raise TracewakeError(f"{out} is inside the record {record}, and would break its seal")


@contextmanager
def new_file(out: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that becomes `out` on success. As with a record, only its owner can read it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".tracewake-", suffix=".part", dir=out.parent)
    except OSError as error:
        raise TracewakeError(f"cannot write {out}: {error.strerror}") from error
    try:
        with open(descriptor, "w+b") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        try:
            os.link(draft, out)  # Unlike rename, link fails if `out` has appeared meanwhile.
        except OSError:
            require_new(out)
            os.rename(draft, out)  # The file system has no hard links.
    finally:
        Path(draft).unlink(missing_ok=True)
