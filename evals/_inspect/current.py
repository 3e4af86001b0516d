"""Access to the running sample. This module must import on any system, so it does not load the tracer."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracewake.evals._inspect.sample import TracedSample

current: "ContextVar[TracedSample | None]" = ContextVar("tracewake_sample", default=None)


def traced_sample() -> "TracedSample | None":
    """Return the running `TracedSample` in a solver, tool or scorer, or None under another sandbox."""
    return current.get()
