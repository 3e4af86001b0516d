"""No sandbox: the candidate runs in place, as the caller.

The observer is then one process among others. It signals only those that it traces, and because it
traces them with EXITKILL, the kernel ends them all when it ends, orphans included.
"""

from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._sandbox.context import SandboxContext


def enter(sandbox: SandboxSettings) -> SandboxContext:
    return SandboxContext(sandbox.workspace, sandbox.home, None, lambda: None, lambda: None, in_place=True)
