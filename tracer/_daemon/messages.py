"""What a daemon and its clients say to each other.

A connection begins with a `Hello`. For `Open`, the daemon sends `Admitted` when there is room; the client
sends a `Spec` and its parcels; from `Ready` on they speak as a recorder and an observer do.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Raw, Struct

from tracewake.records._record.run_control import Request
from tracewake.tracer._ipc.messages import MAX_FILE_BYTES, Notice, Printed
from tracewake.tracer._ipc.tree_transfer import Piece

VERSION = 1
MAX_HELLO_BYTES = 1024
MAX_MESSAGE_BYTES = MAX_FILE_BYTES + (16 << 20)

RUN_ID = r"^[0-9]{8}-[0-9]{6}-[0-9a-f]{8}\Z"
RunId = Annotated[str, Meta(pattern=RUN_ID)]
RecordFile = Annotated[str, Meta(pattern=r"^([a-z]+/)?[a-z0-9][a-z0-9.-]*\Z")]


class Open(Struct, frozen=True, tag=True):
    docker: bool


class ListRuns(Struct, frozen=True, tag=True):
    pass


class Follow(Struct, frozen=True, tag=True):
    """Send the record from its beginning, and go on until it is closed."""

    run_id: RunId


class Steer(Struct, frozen=True, tag=True):
    run_id: RunId
    request: Request


class ShowKey(Struct, frozen=True, tag=True):
    pass


Question = ListRuns | Follow | Steer | ShowKey


class Hello(Struct, frozen=True):
    version: int
    wish: Raw
    """An `Open` or a `Question`. It is decoded once the version is known to fit."""


class Progress(Struct, frozen=True, tag=True):
    line: str


class Admitted(Struct, frozen=True, tag=True):
    run_id: RunId


class Growth(Struct, frozen=True, tag=True):
    """The file ends with these bytes, at this offset. With None there is no such file any more."""

    name: RecordFile
    offset: Annotated[int, Meta(ge=0)]
    data: bytes | None


class CaughtUp(Struct, frozen=True, tag=True):
    """The copy can be opened from now on."""


class RunState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    ENDED = "ended"
    """The daemon has not judged it, or could not."""
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INVALID = "invalid"


class RunSummary(Struct, frozen=True, kw_only=True, tag=True):
    run_id: str
    uid: int
    state: RunState
    isolation: str
    title: str
    """Or else its first command. It is safe to print."""


class Answered(Struct, frozen=True, tag=True):
    """The end of the answer to a `Question`."""

    text: str = ""


Reply = Progress | Admitted | Growth | CaughtUp | RunSummary | Answered | Notice | Printed | Piece
