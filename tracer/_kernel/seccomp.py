"""Builds and installs the filter that decides which calls stop the candidate."""

import ctypes
import errno
import os
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from tracewake.tracer._kernel import libc

ALLOW = 0x7FFF0000
MARK = 0x7A4E
"""It comes with each stop, and tells the observer's filters from the candidate's own."""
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
"""Without it, older kernels slow the candidate down with speculation barriers."""
FLAG_NEW_LISTENER = 8

_Instruction = tuple[int, int, int, int]


@dataclass(frozen=True)
class ArgumentCondition:
    """Stop only if the low half of an argument, masked, is one of `values` (or with `negate`, none)."""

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
    """`otherwise` is for whatever is not listed: unknown numbers, x32 numbers and other architectures."""
    program: list[_Instruction] = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, otherwise),
        (_LOAD, 0, 0, _NUMBER),
    ]
    # Neighbours with one action share a test. The kernel runs the whole filter once for each number when
    # it is installed, so its length is part of the time of every step.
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


def install(program: bytes, flags: int = FLAG_SPEC_ALLOW) -> int:
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    return libc.syscall("seccomp", SET_MODE_FILTER, flags, header)


def has_listener() -> bool:
    """Whether one of this process's filters has one. The kernel tells only by refusing a second."""
    errors = []

    def ask() -> None:
        try:
            os.close(install(struct.pack("HBBI", _RETURN, 0, 0, ALLOW), FLAG_NEW_LISTENER))
        except OSError as error:
            errors.append(error.errno)

    thread = threading.Thread(target=ask)  # The filter ends with it.
    thread.start()
    thread.join()
    return errno.EBUSY in errors
