"""Host mode: there is no sandbox, and the command runs as the caller, on the caller's files.

The observer is not PID 1 here, and signals only its tracees. PTRACE_O_EXITKILL makes the kernel kill them
all, orphans included, when the observer exits.
"""

from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._sandbox.context import SandboxContext


def enter(sandbox: SandboxSettings) -> SandboxContext:
    return SandboxContext(sandbox.workspace, sandbox.home, None, lambda: None, lambda: None, is_host=True)
