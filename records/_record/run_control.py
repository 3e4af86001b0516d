"""Lets a viewer pause, advance, continue or kill a live run.

A viewer follows a run by reading its growing record, so it can never slow the run down. A request has taken
effect when its mark appears in the record.
"""

import socket
import struct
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

OBSERVER_QUERY = "observer"
"""Asks for the pid of the run's observer. The answer is the number, or an error message."""


class ControlRequest(StrEnum):
    PAUSE = "pause"
    ADVANCE = "advance"
    """Run until the next syscall that produces an event has returned, then pause again."""
    CONTINUE = "continue"
    KILL = "kill"


def is_paused(
    marks: Sequence[Mark], after: dict[MarkKind, bool] = STOPPED_AFTER, *, before: bool = False
) -> bool:
    """Whether these marks leave the run paused. `before` is the answer if none of them changes it."""
    return next((after[mark.kind] for mark in reversed(marks) if mark.kind in after), before)


def control_address(run_id: str) -> str:
    """Return the run's abstract socket, which needs no clean-up and is outside the sandbox's netns."""
    return f"\0tracewake/{run_id}"


def send_request(run_id: str, request: ControlRequest) -> None:
    """Raises TracewakeError if the run refuses the request or does not answer."""
    if (answer := _exchange(run_id, request)[1]) != "ok":
        raise TracewakeError(f"the run refused to {request}: {answer}")


def locate_observer(run_id: str) -> tuple[int, int]:
    """The recorder's pid in the caller's PID namespace, and the observer's pid in the recorder's."""
    recorder_pid, answer = _exchange(run_id, OBSERVER_QUERY)
    if not answer.isdecimal():
        raise TracewakeError(f"the run does not name its observer: {answer}")
    return recorder_pid, int(answer)


def _exchange(run_id: str, message: str) -> tuple[int, str]:
    """Send one message. Returns the pid of the process that listens, and its answer."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(control_address(run_id))
            connection.sendall(message.encode())
            pid, _, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return pid, connection.recv(256).decode(errors="replace")
    except (OSError, ValueError) as error:
        raise TracewakeError("the run does not answer; it may have ended") from error
