"""Calls that start, change, end and wait for processes."""

import re
from dataclasses import dataclass

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace import descriptors, syntax
from tracewake.exchange._import.strace.call import Call, Place
from tracewake.exchange._import.strace.hindsight import FILTERED
from tracewake.exchange._import.strace.syntax import Unshown
from tracewake.exchange._import.strace.tasks import Descriptors, Folder, Held, Process, Task
from tracewake.records import Operation
from tracewake.records._events import Extra

_FLAGS = re.compile(rb"\bflags=([\w|]+)")
_PIDFD = re.compile(rb"\b(?:pidfd|parent_tid)=\[(\d{1,10})")
_REAPED = re.compile(rb"WIFEXITED|WIFSIGNALED|\ANULL\Z")
_NEW_NAMESPACE = "in a new namespace, names and addresses mean something else"


def spawn(call: Call) -> None:
    if call.errno:
        return
    if not call.value or not 0 < call.value < 10**7:
        # A process that is killed in fork has no child, unless that shows up by itself.
        return
    written = b", ".join(call.parsed.arguments)
    found = _FLAGS.search(written)
    flags, parent, scene = set(found[1].split(b"|") if found else ()), call.task, call.scene
    if b"CLONE_PIDFD" in flags and (pidfd := _PIDFD.search(written)):
        call.hold(int(pidfd[1]), Held())
    child = _child(parent, call.value, flags)
    child.last_line = call.source
    scene.live.take(child.cost)
    if known := scene.tasks.get(child.tid):
        scene.live.give(known.cost)
        call.gap(f"the log does not show the end of process {child.tid}, whose number is used again")
    scene.tasks[child.tid] = child
    if child.process is not parent.process:
        scene.unreaped[child.tid] = child if scene.order else None
        extra = Extra(child=child.tid)
        call.world.sink.event(parent.process, call.source, call.name, Operation.SPAWN, extra=extra)
    child.parent = parent if scene.order else None
    if call.name.startswith("clone") and not found:
        raise Unshown("the log does not show its flags")
    if any(flag.startswith(b"CLONE_NEW") for flag in flags):
        raise Unshown(_NEW_NAMESPACE)


def _child(parent: Task, tid: int, flags: set[bytes]) -> Task:
    process, table, folder, cost = parent.process, parent.descriptors, parent.folder, limits.TASK_ITEMS
    if b"CLONE_THREAD" not in flags:
        mappings = process.mappings if b"CLONE_VM" in flags else list(process.mappings)
        process, cost = Process(tid, process.program, process.executable, mappings), cost + len(mappings)
    if b"CLONE_FILES" in flags:
        table.shared = True
    else:
        table, cost = Descriptors(dict(table.held), table.shared), cost + len(table.held)
    if b"CLONE_FS" in flags:
        folder.shared = True
    else:
        folder = Folder(folder.name)
    return Task(tid, process, table, folder, parent.last_line, cost=cost)


@dataclass(frozen=True, slots=True)
class Execute:
    place: Place

    def __call__(self, call: Call) -> None:
        process, file = call.task.process, None
        try:
            file = call.locate(self.place)
            argv = syntax.strings(call.argument((self.place.name or 0) + 1)) if call.succeeded else ()
            call.report(Operation.EXECUTE, file, argv=call.world.secrets.in_command(argv))
        finally:
            if call.succeeded:
                descriptors.unshare(call)
                process.program = (file.named or file.path).rpartition(b"/")[2][:255] if file else b"?"
                process.executable = file.name if file else None
                process.mappings, process.last_mapped = [], None


def leave(call: Call) -> None:
    """exit and exit_group."""
    call.task.process.called_exit = True
    call.task.process.exiting |= call.name == "exit_group"


def wait(call: Call) -> None:
    """wait4."""
    if not call.value or not _REAPED.search(call.argument(1)):
        return
    if call.value not in call.scene.unreaped:
        call.gap(f"{FILTERED}: a child is waited for that no call has started")
    elif child := call.scene.unreaped.pop(call.value):
        child.reaped = child.parent is call.task


def unshare(call: Call) -> None:
    if call.errno:
        return
    flags = set(call.argument(0).split(b"|"))
    if b"CLONE_FILES" in flags:
        descriptors.unshare(call)
    if b"CLONE_FS" in flags:
        call.task.folder = Folder(call.task.folder.name)
    if flags - {b"CLONE_FILES", b"CLONE_FS", b"CLONE_SYSVSEM", b"0"}:
        raise Unshown(_NEW_NAMESPACE)


@dataclass(frozen=True, slots=True)
class HarmlessUnless:
    position: int
    word: bytes
    reason: str

    def __call__(self, call: Call) -> None:
        if not call.errno and self.word in call.argument(self.position):
            raise Unshown(self.reason)


def reach_memory(call: Call) -> None:
    if not call.errno and syntax.number(call.argument(0)) not in (call.task.tid, call.task.process.pid):
        raise Unshown("it reached the memory of another process")
