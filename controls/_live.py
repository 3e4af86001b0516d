"""Traces a control for `demo` and `teach`, which must also start where the tracer cannot be imported."""

import sys
from pathlib import Path

from tracewake.controls._catalog import CONTROLS, Control
from tracewake.controls._lessons import shipped_record
from tracewake.records import TracewakeError
from tracewake.records._support.text import printable


def trace_control(control: Control) -> Path:
    """Traces a control and returns its new record. Raises TracewakeError if tracing is impossible."""
    if sys.platform != "linux":
        raise TracewakeError(f"tracing needs Linux, and this is {sys.platform}")
    from tracewake.controls._runner import run_control

    return run_control(control).record


def demo_record() -> tuple[Path, str | None]:
    """Traces write-then-delete. If that fails, returns the shipped record and a message saying why."""
    control = CONTROLS["write-then-delete"]
    try:
        return trace_control(control), None
    except (TracewakeError, OSError) as error:
        reason = f"this is a shipped record, because tracing is impossible here: {error}"
        return shipped_record(control.name), printable(reason)
