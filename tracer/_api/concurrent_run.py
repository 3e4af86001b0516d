"""A run for an evaluation harness, whose steps can overlap, be cancelled, and be the harness's own."""

import threading

from msgspec.structs import replace

from tracewake.policy import Review
from tracewake.tracer._api.run import Run
from tracewake.tracer._api.step_executor import OutputCallback
from tracewake.tracer._config.options import RunOptions
from tracewake.tracer._ipc.messages import (
    MAX_FILE_BYTES,
    MAX_READ_BYTES,
    CopyFiles,
    ReadFile,
    StepCommand,
    StepEnded,
    WriteFile,
)
from tracewake.tracer._recorder.session import Session

__all__ = [
    "MAX_READ_BYTES",
    "ConcurrentRun",
    "CopyFiles",
    "ReadFile",
    "StepCommand",
    "StepEnded",
    "WriteFile",
]


class ConcurrentRun(Run):
    """Take steps with `executor.submit`, from any thread. Only the constructor and `close` block."""

    max_input = MAX_FILE_BYTES
    """The size limit for a step's stdin, and for a file that a step writes."""

    def __init__(self, options: RunOptions, scratch: tuple[bytes, ...]) -> None:
        """`scratch` names extra empty directories that the candidate can write."""
        assert options.daemon is None, "a daemon accepts no harness commands"
        self._scratch = scratch
        self._closing = threading.Lock()
        super().__init__(options)
        self.executor = self._executor
        self.workdir = self._resolved.sandbox.candidate_workspace
        self.executor.read_in_background()

    def abort(self, reason: str) -> None:
        self.executor.refuse_steps(reason)
        super().abort(reason)

    def close(self) -> Review:
        with self._closing:
            self.executor.cancel_all()
            return super().close()

    def _open_session(self, on_output: OutputCallback) -> Session:
        sandbox = replace(self._resolved.sandbox, scratch=self._scratch)
        self._resolved = replace(self._resolved, sandbox=sandbox)
        return super()._open_session(on_output)
