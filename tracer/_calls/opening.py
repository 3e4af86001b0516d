"""open and its relatives. The file's identity comes from the descriptor that the kernel returned."""

import os
import re
import struct
from dataclasses import dataclass

from msgspec.structs import replace

from tracewake.records import Operation
from tracewake.records._model import FileState
from tracewake.tracer._calls.call import Call, Name, Place
from tracewake.tracer._calls.closing import ACCESS_FLAGS, Lookout, access_flags
from tracewake.tracer._files.view import Last, Links, Reached
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._tasks import Finish, Unreadable

_RESOLVE_IN_ROOT = 0x10
_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
_OTHERS_MEMORY = re.compile(rb"/proc/\d+(/task/\d+)?/mem\Z")
_ACCESS = {
    os.O_RDONLY: (Operation.OPEN_READ,),
    os.O_WRONLY: (Operation.OPEN_WRITE,),
    os.O_RDWR: (Operation.OPEN_READ, Operation.OPEN_WRITE),
    os.O_ACCMODE: (Operation.OPEN_READ, Operation.OPEN_WRITE),
}


@dataclass(frozen=True, slots=True)
class Open:
    place: Place
    flags: int | None = None
    """The argument that holds them. With neither this nor `how`, the call is creat."""
    how: int | None = None

    def __call__(self, call: Call) -> Finish:
        name, root = call.name_at(self.place), b""
        if self.flags is not None:
            flags = call.integer(self.flags)
        elif self.how is None:
            flags = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
        else:
            flags, _, resolve = struct.unpack("3Q", call.memory(call.arguments[self.how], 24))
            if resolve & _RESOLVE_IN_ROOT:
                root = call.scene.view.start_of(call.task, call.integer(0)).rstrip(b"/")
        if flags & os.O_PATH:
            flags &= os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY
        return _Opening(call, name, root, flags, self.how is not None).finish


class _Opening:
    __slots__ = (
        "before",
        "call",
        "flags",
        "flags_in_memory",
        "lookout",
        "name",
        "promised",
        "root",
        "version",
    )

    def __init__(self, call: Call, name: Name, root: bytes, flags: int, flags_in_memory: bool) -> None:
        self.call = call
        self.name = name
        self.root = root
        self.flags = flags
        self.flags_in_memory = flags_in_memory
        self.before: Reached | None = None
        self.version: FileState | None = None
        self.lookout: Lookout | None = None
        changes, threaded = flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC), call.task.process.threaded
        # Another thread could change where the name leads before the call has returned.
        self.promised = self._resolve() if changes or threaded else None
        if changes and (before := self.promised):
            self.before = before
            # Opening a FIFO or a device can wait for another task, so that must not hold the others.
            call.exclusive = before.stat is None or before.is_file
            keeper = call.scene.keeper
            self.version = keeper.before_loss(before) if flags & os.O_TRUNC else keeper.before_writing(before)
        if threaded:
            self.lookout = Lookout()
            call.task.process.lookouts.add(self.lookout)

    def _resolve(self) -> Reached:
        exclusive = self.flags & os.O_CREAT and self.flags & os.O_EXCL
        last = Last.KEEP if self.flags & os.O_NOFOLLOW or exclusive else Last.FOLLOW
        return self.call.scene.view.resolve(self.call.task, *self.name, last, self.root)

    def finish(self, result: int | None) -> None:
        task, view = self.call.task, self.call.scene.view
        if self.lookout:
            task.process.lookouts.discard(self.lookout)
        if result is not None and result >= 0:
            if self.lookout:
                self._check_lookout(self.lookout, result)
            try:
                file = view.behind(task, *view.link_of(task, result))
            except (Unreadable, OSError):
                if ptrace.is_stopped(task.tid):
                    raise
                result = None
            else:
                if self.flags_in_memory:
                    self.call.confirm(access_flags(self.call, result) == self.flags & ACCESS_FLAGS)
                self._opened(
                    Reached(file.path, file.stat, file.handle, self.name[1], self._route(file)), result
                )
                return
        if not self.flags & os.O_NOFOLLOW and view.is_remembered(self.name[1]):
            task.let_go()
        self._attempted(self.promised or self._resolve(), result)

    def _route(self, file: Reached) -> Links:
        """The symlinks on the way. This is the last thing for which the task has to stay stopped."""
        call, (start, text) = self.call, self.name
        spelt = text if text.startswith(b"/") else start + b"/" + text
        is_runtime = call.scene.is_runtime
        if (
            spelt == file.path
            or (is_runtime(file.path) and is_runtime(spelt) and not call.task.process.threaded)
            or spelt.replace(b"/./", b"/") == file.path
            or self.flags & _TMPFILE
        ):
            call.task.let_go()
            return ()
        named = self.promised or self._resolve()
        call.task.let_go()
        if named.path != file.path and not named.is_same(file.stat):
            # Another thread changed the name, a link or the descriptor. Either file may be the one.
            self._attempted(named, None)
        return named.links

    def _attempted(self, file: Reached, result: int | None) -> None:
        if self.flags & _TMPFILE:
            file = replace(file, path=file.path.rstrip(b"/") + b"/#", stat=None)
        if result is None and self.flags & os.O_CREAT and file.stat is None:
            self.call.report(Operation.CREATE, file, None)
        operations = _operations(file, self.flags)
        if self.flags & (os.O_CREAT | os.O_TRUNC) and Operation.OPEN_WRITE not in operations:
            operations = (*operations, Operation.OPEN_WRITE) if self._would_change(file) else operations
        for operation in operations:
            self.call.report(operation, file, result, creating=bool(self.flags & os.O_CREAT))

    def _would_change(self, file: Reached) -> bool:
        return bool(self.flags & (os.O_CREAT if file.stat is None else os.O_TRUNC))

    def _opened(self, file: Reached, result: int) -> None:
        call, before, identities = self.call, self.before, self.call.scene.identities
        assert file.stat is not None
        operations = _operations(file, self.flags)
        if self.flags & _TMPFILE:
            identities.made(file.stat)
        elif before and before.stat is None and before.path == file.path:
            identities.made(file.stat)
            call.report(Operation.CREATE, file, result)
        elif before and file.is_file:
            identity = identities.of(file)
            identity.written = True
            call.scene.keeper.record(self.version if before.is_same(file.stat) else None)
            if self.flags & os.O_TRUNC:
                identity.emptied = True
                call.report(Operation.TRUNCATE, file, result)
        for operation in operations:
            call.report(operation, file, result)
        if file.path.startswith(b"/proc/") and _OTHERS_MEMORY.match(file.path):
            call.gap("opened the memory of another process")

    def _check_lookout(self, lookout: Lookout, descriptor: int) -> None:
        """A file that had this number during the call may be the one that was opened."""
        if any(descriptor in numbers for numbers in lookout.unseen):
            self.call.gap("closed a descriptor in one thread while another thread was opening it")
        for (_, flags), file in lookout.displaced.get(descriptor, {}).items():
            if (flags == self.flags & ACCESS_FLAGS or self.flags_in_memory) and file.path.startswith(b"/"):
                for operation in _operations(file, flags):
                    self.call.report(operation, file, None)


def _operations(file: Reached, flags: int) -> tuple[Operation, ...]:
    only_looks = flags & (os.O_PATH | os.O_DIRECTORY) or file.is_directory
    if only_looks and not flags & os.O_ACCMODE:
        return (Operation.METADATA,)
    return _ACCESS[flags & os.O_ACCMODE]
