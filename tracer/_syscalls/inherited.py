"""Reports the file that a command inherits as standard input, which it can read without an open."""

from tracewake.records import Operation
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._ipc.messages import ExecCommand
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import TracedProcess, Tracee
from tracewake.tracer._syscalls.syscall import Syscall, TraceContext


def report_inherited(context: TraceContext, process: TracedProcess, command: ExecCommand) -> None:
    """Without this event, `tracewake run -- cat < answers.txt` would get past a rule that denies the file."""
    path = command.input_file
    assert path is not None
    # In a sandbox, a host path outside the workspace leads to another file or to none.
    is_here = context.is_host or path.startswith(context.own_prefixes[0])
    file = ResolvedFile(path, lstat(path) if is_here else None, path)
    call = Syscall(context, Tracee(process.pid, process), "stdin", ())
    call.report(Operation.OPEN_READ, file, 0, inherited=True)
    if command.input_is_writable:
        call.report(Operation.OPEN_WRITE, file, 0, inherited=True)
    if file.is_file:
        context.snapshotter.opened(file)
