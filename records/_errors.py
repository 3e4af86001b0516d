"""Errors whose messages are shown to the user."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class TracewakeError(Exception):
    """An error that the user can act on. The message names the cause and, if there is one, the fix."""


class RecordError(TracewakeError):
    """A record cannot be created or read."""


@contextmanager
def writing(record: os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RecordError(f"cannot write the record {record}: {error.strerror}") from error
