"""The entry point that Inspect loads on every start, on any system, so it must not load the tracer."""

from tracewake.evals._inspect.sandbox import TracedSandbox
from tracewake.evals._inspect.scorer import verdict

__all__ = ["TracedSandbox", "verdict"]
