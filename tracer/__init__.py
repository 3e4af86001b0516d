"""Runs a candidate in a sandbox, follows it with ptrace, and writes the record. This needs Linux.

A run has two processes. The *observer* (`_observer`) is the first process in the sandbox: it traces
the candidate, decodes its calls (`_calls`, `_files`) and serves the fake service. The *recorder*
(`_recorder`) is the caller's process: it alone holds the record. The sandbox is made of namespaces
(`_sandbox`) or is a container (`_docker`). With a daemon (`_daemon`), the recorder is a worker of
the daemon, and the caller gets a copy of the record as it grows.

The names below are public. Modules that start with an underscore are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracewake.tracer._api.run import Run, StepResult
    from tracewake.tracer._config.options import RunOptions
    from tracewake.tracer._errors import CommandError, FileError, RunError

__all__ = ["CommandError", "FileError", "Run", "RunError", "RunOptions", "StepResult"]

_MODULES = {
    **dict.fromkeys(("CommandError", "FileError", "RunError"), "_errors"),
    **dict.fromkeys(("Run", "StepResult"), "_api.run"),
    "RunOptions": "_config.options",
}


def __getattr__(name: str) -> object:
    # The observer's process imports this package too, and should not wait for the recorder's imports.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
