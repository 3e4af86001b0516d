"""What a `Run` needs of whoever makes its record: this process, or a daemon."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tracewake.records._format.model import OutputChunk
from tracewake.tracer._ipc.messages import ClientCommand, ObserverReply, RecordBatch
from tracewake.tracer._ipc.tree_transfer import TreeMessage


@dataclass(frozen=True)
class SessionCallbacks:
    """They may be called on another thread."""

    output: Callable[[OutputChunk], None]
    piece: Callable[[TreeMessage], None]
    """Of the final workspace."""
    progress: Callable[[str], None]
    make_room: Callable[[int, RecordBatch], None] | None = None
    """Gets the record's size and the batch that is about to be added. A RecordError ends the run."""


class Session(Protocol):
    """Once it is made, the sandbox stands and the record has begun."""

    path: Path

    def send(self, order: ClientCommand) -> None:
        """Safe from any thread, and from a signal handler. So is `abort`."""

    def abort(self, reason: str) -> None: ...

    def next_reply(self) -> ObserverReply:
        """All output from before the notice has gone to its hook. After the last, the record is closed."""

    def close(self) -> None:
        """Call after the last notice."""

    def discard(self) -> None:
        """Stop at once, and remove the record."""
