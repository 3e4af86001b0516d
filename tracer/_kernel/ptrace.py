"""ptrace requests. This is the one module that imports python-ptrace, which is GPL-2.0-only.

Only its binding layer is used: its debugger layer knows nothing of seccomp stops or group-stops.
A request raises ProcessLookupError if the task was killed in the meantime.
"""

import ctypes
import os
import struct

from ptrace.binding import func as _binding
from ptrace.error import PtraceError

from tracewake.tracer._kernel.architectures import Register, native

CONT = 7
SYSCALL = 24
LISTEN = 0x4208
_GETEVENTMSG = 0x4201
_GETREGSET = 0x4204
_SETREGSET = 0x4205
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_GET_SYSCALL_INFO = 0x420E

EVENT_FORK = 1
EVENT_VFORK = 2
EVENT_CLONE = 3
EVENT_EXEC = 4
EVENT_SECCOMP = 7
EVENT_STOP = 128
SYSCALL_STOP = 0x85
"""SIGTRAP | 0x80, with TRACESYSGOOD."""
WAIT_ALL = 0x40000000

_TRACESYSGOOD = 1
_EXITKILL = 1 << 20
_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP)
_OPTIONS = _TRACESYSGOOD | _EXITKILL | sum(1 << event for event in _EVENTS)

_buffer = ctypes.create_string_buffer(512)
_address = ctypes.addressof(_buffer)
_INFO_SIZE = 88
_INFO_LIMIT = 4096
_bare = _binding._ptrace
"""The function under the binding's wrapper, for the requests of every stop. Failure is an unsigned -1."""
_entry = struct.Struct("4xI16x7Q").unpack_from
_exit = struct.Struct("24xq").unpack_from


def request(kind: int, tid: int, address: int = 0, data: int = 0) -> None:
    try:
        _binding.ptrace(kind, tid, address, data)
    except PtraceError as error:
        raise OSError(error.errno, os.strerror(error.errno)) from None


def resume(kind: int, tid: int, signal: int) -> None:
    """CONT, SYSCALL or LISTEN. A task that was killed needs no resuming, so this never raises."""
    _bare(kind, tid, 0, signal)


def seize(pid: int) -> None:
    request(_SEIZE, pid, 0, _OPTIONS)


def interrupt(tid: int) -> None:
    request(_INTERRUPT, tid)


def event_message(tid: int) -> int:
    request(_GETEVENTMSG, tid, 0, _address)
    return int(struct.unpack_from("Q", _buffer)[0])


def is_stopped(tid: int) -> bool:
    """False once a task that was stopped has been killed."""
    try:
        event_message(tid)
    except ProcessLookupError:
        return False
    return True


def call_entry(tid: int) -> tuple[int, ...]:
    """At a seccomp stop: the architecture, the call's number and its six arguments."""
    if _bare(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _address) > _INFO_LIMIT:
        request(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _address)
    return _entry(_buffer)


def call_result(tid: int) -> int:
    """At an exit stop: the result, or minus the error number."""
    if _bare(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _address) > _INFO_LIMIT:
        request(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _address)
    result: int = _exit(_buffer)[0]
    return result


def skip_call(tid: int, result: int) -> None:
    """At a seccomp stop: make the call return this without being run."""
    _set_register(tid, native().number_register, -1)
    _set_register(tid, native().result_register, result)


def _set_register(tid: int, register: Register, value: int) -> None:
    vector = (ctypes.c_ulong * 2)(_address, len(_buffer))
    request(_GETREGSET, tid, register.regset, ctypes.addressof(vector))
    struct.pack_into(register.format, _buffer, register.offset, value)
    request(_SETREGSET, tid, register.regset, ctypes.addressof(vector))
