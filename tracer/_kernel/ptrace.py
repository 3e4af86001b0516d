"""ptrace requests. This is the one module that imports python-ptrace, which is GPL-2.0-only.

Only its binding layer is used: its debugger layer does not handle seccomp stops or group-stops. A request
raises ProcessLookupError if the tracee was killed in the meantime.
"""

import ctypes
import os
import signal
import struct

from ptrace.binding import func as _binding
from ptrace.error import PtraceError

from tracewake.tracer._kernel.architectures import NT_PRSTATUS, Register, native
from tracewake.tracer._kernel.switches import USES_COMPILED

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
EVENT_EXIT = 6
EVENT_SECCOMP = 7
EVENT_STOP = 128
SYSCALL_STOP = 0x85
"""The stop signal of a syscall stop under PTRACE_O_TRACESYSGOOD: SIGTRAP | 0x80."""
WAIT_ALL = 0x40000000
AT_ENTRY = EVENT_SECCOMP << 16 | signal.SIGTRAP << 8 | 0x7F
AT_EXIT = SYSCALL_STOP << 8 | 0x7F
AT_DEATH = EVENT_EXIT << 16 | signal.SIGTRAP << 8 | 0x7F
"""The wait statuses of a tracee at a syscall's entry, at its exit, and just before the tracee's own end."""
CALL_ENTRY, CALL_EXIT = 1, 2

_TRACESYSGOOD = 1
_EXITKILL = 1 << 20
_EVENTS = (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP)
_OPTIONS = _TRACESYSGOOD | _EXITKILL | sum(1 << event for event in _EVENTS)

_buffer = ctypes.create_string_buffer(512)
_address = ctypes.addressof(_buffer)
_C_LONGS = [ctypes.c_long(number) for number in range(128)]
_INFO_SIZE = _C_LONGS[88]
_STOP_SIZES = _EXIT_SIZE, _, _SECCOMP_SIZE = 33, 80, 84
"""Sizes that PTRACE_GET_SYSCALL_INFO returns at exit, entry and seccomp stops. Any other means a kill."""
_raw_ptrace = ctypes.PyDLL(None).ptrace
"""libc's ptrace, for the hot path. Converting no arguments halves the cost of python-ptrace's binding."""
_pointer = ctypes.c_void_p(_address)
_entry = struct.Struct("4xI16xI4x6Q").unpack_from
_kind_and_mark = struct.Struct("B79xI").unpack_from
_exit = struct.Struct("24xq").unpack_from


def request(kind: int, tid: int, address: int = 0, data: int = 0) -> None:
    try:
        _binding.ptrace(kind, tid, address, data)
    except PtraceError as error:
        raise OSError(error.errno, os.strerror(error.errno)) from None


def resume(kind: int, tid: int, number: int) -> None:
    """Resume a tracee with CONT, SYSCALL or LISTEN, and a signal or 0. A killed tracee is no error."""
    _raw_ptrace(kind, tid, None, _C_LONGS[number])


def seize(pid: int) -> None:
    request(_SEIZE, pid, 0, _OPTIONS)


def interrupt(tid: int) -> None:
    request(_INTERRUPT, tid)


def event_message(tid: int) -> int:
    if _raw_ptrace(_GETEVENTMSG, tid, None, _pointer):
        raise ProcessLookupError
    return int(struct.unpack_from("Q", _buffer)[0])


def is_in_call(tid: int) -> bool:
    """Whether the tracee is still in a syscall stop. SIGKILL takes it out of one."""
    return bool(_raw_ptrace(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _pointer) in _STOP_SIZES)


def call_entry(tid: int) -> tuple[int, ...]:
    """At a seccomp stop, return the architecture, the syscall's number and its six arguments."""
    if _raw_ptrace(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _pointer) != _SECCOMP_SIZE:
        raise ProcessLookupError
    return _entry(_buffer)


def call_result(tid: int) -> int:
    """At a syscall-exit stop, return the result, which is -errno for a failure."""
    if _raw_ptrace(_GET_SYSCALL_INFO, tid, _INFO_SIZE, _pointer) != _EXIT_SIZE:
        raise ProcessLookupError
    result: int = _exit(_buffer)[0]
    return result


def call_stop(tid: int) -> tuple[int, tuple[int, ...], int]:
    """At any syscall stop, return its kind, the tuple of `call_entry` and the filter's SECCOMP_RET_DATA."""
    if not is_in_call(tid):
        raise ProcessLookupError
    kind, mark = _kind_and_mark(_buffer)
    return kind, _entry(_buffer), mark


def result_at_death(tid: int) -> int:
    """At PTRACE_EVENT_EXIT, return the result of the syscall that the tracee was killed in."""
    register = native().result_register
    _transfer(_GETREGSET, tid, register.regset, len(_buffer))
    return int(struct.unpack_from(register.format, _buffer, register.offset)[0])


def skip_call(tid: int, result: int) -> None:
    """At a seccomp stop, make the syscall return `result` without being executed."""
    _set_register(tid, native().number_register, -1)
    _set_register(tid, native().result_register, result)


def exit_instead(tid: int) -> None:
    """At a syscall-entry stop, replace the syscall with exit_group(0)."""
    _set_register(tid, native().number_register, native().numbers["exit_group"])
    _set_register(tid, native().argument_register, 0)


def registers(tid: int) -> list[int]:
    return list(struct.unpack_from(f"{_transfer(_GETREGSET, tid, NT_PRSTATUS, len(_buffer)) // 8}Q", _buffer))


def set_registers(tid: int, values: list[int]) -> None:
    struct.pack_into(f"{len(values)}Q", _buffer, 0, *values)
    _transfer(_SETREGSET, tid, NT_PRSTATUS, 8 * len(values))


def _set_register(tid: int, register: Register, value: int) -> None:
    length = _transfer(_GETREGSET, tid, register.regset, len(_buffer))
    struct.pack_into(register.format, _buffer, register.offset, value)
    _transfer(_SETREGSET, tid, register.regset, length)


def _transfer(kind: int, tid: int, regset: int, length: int) -> int:
    vector = (ctypes.c_ulong * 2)(_address, length)
    request(kind, tid, regset, ctypes.addressof(vector))
    return int(vector[1])


if USES_COMPILED:
    from tracewake.tracer._compiled.calls import call_entry, call_result, resume  # noqa: F401
