"""Hands each stopped call to its decoder. Whatever goes wrong there becomes a gap, never silence."""

import errno
from functools import partial

from tracewake.tracer._calls import table, unseen
from tracewake.tracer._calls.call import Call, Scene
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._tasks import Task, Unreadable

_X32_BIT = 0x40000000
_NONSENSE = (
    errno.EFAULT,
    errno.EINVAL,
    errno.EBADF,
    errno.ENOSYS,
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.ENOTSOCK,
)
"""How the kernel refuses arguments that make no sense, before they can lead to any file."""
_unknown = unseen.Unsupported("the observer does not know what that does")


class Dispatcher:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._audit = native().audit
        self._decoders = table.decoders(native())

    def enter(self, task: Task) -> bool:
        """Decode the call that the task is stopped at. True if it must run with the others held."""
        info = ptrace.call_entry(task.tid)
        number = info[1] & 0xFFFFFFFF
        if info[0] != self._audit or number >> 30 == _X32_BIT >> 30:
            name, decoder = f"call {number}", unseen.foreign
        else:
            name, decoder = self._decoders.get(number) or (f"system call {number}", _unknown)  # type: ignore[assignment]
        call = Call(self._scene, task, name, info[2:])
        try:
            task.finish = decoder(call)
        except Exception as error:
            task.finish = partial(_undecoded, call, error)
            call.exclusive = False
            if not ptrace.is_stopped(task.tid):
                task.finish = None  # A task that is killed at this stop never makes the call.
        if self._scene.view.borrowed:
            self._scene.view.release()
        return call.exclusive and task.finish is not None

    def leave(self, task: Task, result: int | None) -> None:
        finish, task.finish = task.finish, None
        if finish is None:
            return
        try:
            finish(result)
        except Exception as error:
            Call(self._scene, task, "", ()).gap(
                f"made a call whose outcome could not be seen: {_cause(error)}"
            )
        if self._scene.view.borrowed:
            self._scene.view.release()


def _undecoded(call: Call, error: Exception, result: int | None) -> None:
    expected = (*_NONSENSE, *error.args[1:]) if isinstance(error, Unreadable) else ()
    if result is None or -result not in expected:
        call.gap(f"called {call.name}, which could not be decoded: {_cause(error)}")


def _cause(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error.args[0])
    return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)
