"""Builds and installs the seccomp BPF filters that decide which syscalls stop a tracee."""

import ctypes
import errno
import os
import struct
import threading
from collections.abc import Mapping
from itertools import groupby

from msgspec import Struct

from tracewake.tracer._kernel import libc

ALLOW = 0x7FFF0000
MARK = 0x7A4E
"""SECCOMP_RET_DATA of the observer's filters, to tell their stops from those of a tracee's own filter."""
STOP = 0x7FF00000 | MARK
ABSENT = 0x00050000 | errno.ENOSYS

_LOAD = 0x20
_AND = 0x54
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
SET_MODE_FILTER = 1
FLAG_SPEC_ALLOW = 4
"""Without this flag, older kernels slow a filtered process down with speculation barriers."""
FLAG_NEW_LISTENER = 8

_Instruction = tuple[int, int, int, int]


class ArgumentCondition(Struct, frozen=True):
    """Stop only if an argument's low 32 bits, masked, are in `values` (or with `negate`, are not)."""

    argument: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF
    negate: bool = False

    @classmethod
    def any_bit(cls, argument: int, mask: int = 0xFFFFFFFF) -> "ArgumentCondition":
        return cls(argument, (0,), mask, negate=True)

    def holds(self, arguments: tuple[int, ...]) -> bool:
        return (arguments[self.argument] & self.mask in self.values) != self.negate


def build(architecture: int, actions: Mapping[int, int | ArgumentCondition], otherwise: int = STOP) -> bytes:
    """Compile a filter. `otherwise` is the action for unlisted numbers, x32 and other architectures."""
    program: list[_Instruction] = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, otherwise),
        (_LOAD, 0, 0, _NUMBER),
    ]
    # Consecutive numbers with the same action share one comparison. On installation the kernel runs the
    # filter once for every syscall number, so a longer filter delays the start of every step.
    in_order = (actions.get(number, otherwise) for number in range(max(actions) + 1))
    runs = [(action, len(list(run))) for action, run in groupby(in_order)]
    above = 0
    for action, length in runs:
        above += length
        block = _test(action) if isinstance(action, ArgumentCondition) else [(_RETURN, 0, 0, action)]
        program += [(_JUMP_IF_AT_LEAST, len(block), 0, above), *block]
    program.append((_RETURN, 0, 0, otherwise))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _test(when: ArgumentCondition) -> list[_Instruction]:
    missed, matched = (STOP, ALLOW) if when.negate else (ALLOW, STOP)
    return [
        (_LOAD, 0, 0, _ARGUMENTS + 8 * when.argument),
        (_AND, 0, 0, when.mask),
        *((_JUMP_IF_EQUAL, len(when.values) - index, 0, value) for index, value in enumerate(when.values)),
        (_RETURN, 0, 0, missed),
        (_RETURN, 0, 0, matched),
    ]


def install(program: bytes, flags: int = FLAG_SPEC_ALLOW, *, no_new_privs: bool = True) -> int:
    """Without `no_new_privs`, setuid programs keep working, but the caller needs CAP_SYS_ADMIN."""
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    if no_new_privs:
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    return libc.syscall("seccomp", SET_MODE_FILTER, flags, header)


def has_listener() -> bool:
    """Whether this process's filters include a user-notification listener: a second one gets EBUSY."""
    errors = []

    def probe() -> None:
        try:
            os.close(install(struct.pack("HBBI", _RETURN, 0, 0, ALLOW), FLAG_NEW_LISTENER))
        except OSError as error:
            errors.append(error.errno)

    thread = threading.Thread(target=probe)  # The probe's filter must not outlive the thread.
    thread.start()
    thread.join()
    return errno.EBUSY in errors
