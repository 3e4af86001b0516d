"""Reports the file that a command gets as its standard input, which it reads without ever opening it."""

from tracewake.records import Operation
from tracewake.tracer._fs.resolver import Reached, lstat
from tracewake.tracer._ipc.messages import Exec
from tracewake.tracer._state.tasks import Process, Task
from tracewake.tracer._syscalls.syscall import Call, Scene


def report_inherited(scene: Scene, process: Process, order: Exec) -> None:
    """Without this event, `tracewake run -- cat < answers.txt` would get past a rule that denies the file."""
    path = order.input_file
    assert path is not None
    # In a sandbox, a path from outside the workspace would lead to another file or to none.
    is_here = scene.in_place or path.startswith(scene.own_prefixes[0])
    file = Reached(path, lstat(path) if is_here else None, path)
    call = Call(scene, Task(process.pid, process), "stdin", ())
    call.report(Operation.OPEN_READ, file, 0, inherited=True)
    if order.input_is_writable:
        call.report(Operation.OPEN_WRITE, file, 0, inherited=True)
    if file.is_file:
        scene.keeper.opened(file)
