"""The interface between a `Run` and whoever makes its record: this process, or a daemon."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from tracewake.records._format.model import OutputChunk
from tracewake.tracer._ipc.messages import CallBlocked, ClientCommand, ObserverReply, RecordBatch
from tracewake.tracer._ipc.tree_transfer import TreeMessage


class SessionCallbacks(Struct, frozen=True):
    """What a session calls as the run goes on. The calls may come from another thread."""

    output: Callable[[OutputChunk], None]
    tree_message: Callable[[TreeMessage], None]
    """Gets each message of the final workspace, if the observer sends it back."""
    progress: Callable[[str], None]
    blocked: Callable[[CallBlocked], None]
    make_room: Callable[[int, RecordBatch], None] | None = None
    """Gets the record's size and the batch that is about to be added. A RecordError ends the run."""


class Session(Protocol):
    """One run's recorder. When its constructor returns, the sandbox is ready and the record has begun."""

    path: Path

    def send(self, command: ClientCommand) -> None:
        """Safe from any thread, and from a signal handler. So is `abort`."""

    def abort(self, reason: str) -> None: ...

    def next_reply(self) -> ObserverReply:
        """Deliver earlier output, then return the next reply. After a `FinalReply` the record is closed."""

    def close(self) -> None:
        """Release the session's resources. Call it after the `FinalReply`."""

    def discard(self) -> None:
        """Stop at once, and remove the record."""
