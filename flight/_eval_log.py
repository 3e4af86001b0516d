"""How an Inspect AI log names its samples' records."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

VERSION = 1
STORE_KEY = "tracewake"
RECORDS_FOLDER = "tracewake"
"""Beside the log, unless the task chooses another place."""


class Pointer(Struct, frozen=True):
    sandbox: str
    path: str
    run_id: str
    seal: str | None = None
    """The hash of the chain's last entry. None if the sample was logged before that was written."""


def stored_form(pointers: Iterable[Pointer]) -> dict[str, Any]:
    return {"version": VERSION, "records": msgspec.to_builtins(list(pointers))}
