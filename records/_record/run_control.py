"""How a viewer asks a running run to pause, advance, continue or die.

A viewer sees a run by reading its growing record, so it can never slow the run down. The answer
to a request is the mark that appears in the record.
"""

import socket
from collections.abc import Sequence
from enum import StrEnum

from tracewake.records._errors import TracewakeError
from tracewake.records._format.model import Mark, MarkKind

PAUSED_AFTER = {
    MarkKind.PAUSED: True,
    MarkKind.HELD: True,
    MarkKind.ADVANCED: True,
    MarkKind.CONTINUED: False,
}
"""Whether a reviewer sees the run as paused after each mark. An advanced run pauses at its next event."""
STOPPED_AFTER = PAUSED_AFTER | {MarkKind.ADVANCED: False, MarkKind.KILLED: False}
"""Whether the run's processes are really stopped after each mark."""


class ControlRequest(StrEnum):
    PAUSE = "pause"
    ADVANCE = "advance"
    """Run until the next call that gives an event has returned, then pause again."""
    CONTINUE = "continue"
    KILL = "kill"


def is_paused(
    marks: Sequence[Mark], after: dict[MarkKind, bool] = STOPPED_AFTER, *, before: bool = False
) -> bool:
    """Whether these marks leave the run paused. `before` is the answer if none of them changes it."""
    return next((after[mark.kind] for mark in reversed(marks) if mark.kind in after), before)


def control_address(run_id: str) -> str:
    """An abstract socket: it goes away with the run, and is not in the sandbox's network namespace."""
    return f"\0tracewake/{run_id}"


def send_request(run_id: str, request: ControlRequest) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(control_address(run_id))
            connection.sendall(request.encode())
            answer = connection.recv(256)
    except (OSError, ValueError) as error:
        raise TracewakeError("the run does not answer; it may have ended") from error
    if answer != b"ok":
        raise TracewakeError(f"the run refused to {request}: {answer.decode(errors='replace')}")
