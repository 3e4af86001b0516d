"""The messages between a daemon and its clients.

A connection begins with a `ClientHello`. For `OpenRun`, the daemon sends `RunAdmitted` when there is room;
the client sends a `RunSpec` and its files; after `SandboxReady` they talk as recorder and observer do.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._ipc.messages import MAX_FILE_BYTES, ReplyOrOutput
from tracewake.tracer._ipc.tree_transfer import TreeMessage

VERSION = 1
MAX_HELLO_BYTES = 1024
MAX_MESSAGE_BYTES = MAX_FILE_BYTES + (16 << 20)

RUN_ID = r"^[0-9]{8}-[0-9]{6}-[0-9a-f]{8}\Z"
RunId = Annotated[str, Meta(pattern=RUN_ID)]
RecordFile = Annotated[str, Meta(pattern=r"^([a-z]+/)?[a-z0-9][a-z0-9.-]*\Z")]


class OpenRun(Struct, frozen=True, tag="Open"):
    docker: bool


class ListRuns(Struct, frozen=True, tag=True):
    """Send a `RunSummary` for each run that the client may see."""


class FollowRun(Struct, frozen=True, tag="Follow"):
    """Send the record from its beginning, and go on until it is closed."""

    run_id: RunId


class ControlRun(Struct, frozen=True, tag="Steer"):
    run_id: RunId
    request: ControlRequest


class ShowKey(Struct, frozen=True, tag=True):
    """Send the daemon's public key."""


ClientQuery = ListRuns | FollowRun | ControlRun | ShowKey


class ClientHello(Struct, frozen=True):
    version: int
    request: Raw = field(name="wish")
    """An `OpenRun` or a `ClientQuery`, decoded only after the version has been checked."""


class ProgressLine(Struct, frozen=True, tag="Progress"):
    line: str


class RunAdmitted(Struct, frozen=True, tag="Admitted"):
    run_id: RunId


class FileAppend(Struct, frozen=True, tag="Growth"):
    """Bytes to write at `offset` in one of the record's files. If `data` is None, delete the file."""

    name: RecordFile
    offset: Annotated[int, Meta(ge=0)]
    data: bytes | None


class CaughtUp(Struct, frozen=True, tag=True):
    """Everything written so far has been sent, so the client's copy can be opened."""


class RunState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    ENDED = "ended"
    """The run is over, and the daemon has not judged it yet or could not."""
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INVALID = "invalid"


class RunSummary(Struct, frozen=True, kw_only=True, tag=True):
    run_id: str
    uid: int
    state: RunState
    isolation: str
    title: str
    """The run's title, or else its first command, escaped for printing."""


class QueryDone(Struct, frozen=True, tag="Answered"):
    """The end of the answer to a `ClientQuery`."""

    text: str = ""


DaemonReply = (
    ProgressLine | RunAdmitted | FileAppend | CaughtUp | RunSummary | QueryDone | ReplyOrOutput | TreeMessage
)
