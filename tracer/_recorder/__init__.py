"""The caller's side of a run: starts the observer, gives it orders, and stores what it reports."""

from tracewake.tracer._recorder.errors import CommandError, FileError, RunError
from tracewake.tracer._recorder.options import RunOptions
from tracewake.tracer._recorder.run import Run, StepResult

__all__ = ["CommandError", "FileError", "Run", "RunError", "RunOptions", "StepResult"]
