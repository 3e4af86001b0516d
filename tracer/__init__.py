"""Runs a candidate in a sandbox, follows it with ptrace, and writes the record. This needs Linux.

A run has two processes. The *observer* traces the candidate from inside the sandbox and reports events.
The *recorder* is the caller's process, or a daemon's worker, and only it can write the record.

Each subpackage imports only from those before it:

- Both processes: `_kernel` (syscall wrappers), `_config` (a run's settings), `_ipc` (messages).
- The observer: `_state` (tracees, events), `_fs` (paths, snapshots), `_syscalls` (decoders), `_sandbox`
  (namespaces, mounts), `_observer` (the ptrace loop).
- The recorder: `_project` (toolchains to mount), `_recorder` (writes the record), `_docker`, `_daemon`,
  and `_api` (`Run`, and the commands built on it).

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
