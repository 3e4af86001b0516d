"""Registers and syscall numbers of each supported CPU architecture."""

import os
from functools import cache, cached_property
from pathlib import Path

from msgspec import Struct

from tracewake.records import TracewakeError

NT_PRSTATUS = 1
_NT_ARM_SYSTEM_CALL = 0x404


class Register(Struct, frozen=True):
    regset: int
    offset: int
    format: str


class RegisterLayout(Struct, frozen=True):
    """Indexes of a syscall's number, result and arguments among the general registers."""

    number: int
    result: int
    arguments: tuple[int, ...]
    next_instruction: int
    syscall_bytes: int
    """Length of the syscall instruction. Moving back by this much repeats the syscall."""


class Architecture(Struct, frozen=True, dict=True):
    name: str
    audit: int
    """The AUDIT_ARCH value that seccomp reports for a native syscall."""
    number_register: Register
    result_register: Register
    argument_register: Register
    """Holds a syscall's first argument."""
    layout: RegisterLayout | None = None
    """Needed to inject a syscall. If None, the first filter has the stops of every stage."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        table = Path(__file__).with_name("numbers.txt").read_text()
        heading, *rows = (line.split() for line in table.splitlines())
        column = heading.index(self.name)
        return {row[0]: int(row[column]) for row in rows if row[column] != "-"}


ARCHITECTURES = {
    "x86_64": Architecture(
        "x86_64",
        0xC000003E,
        Register(NT_PRSTATUS, 15 * 8, "q"),
        Register(NT_PRSTATUS, 10 * 8, "q"),
        Register(NT_PRSTATUS, 14 * 8, "q"),
        RegisterLayout(
            number=15, result=10, arguments=(14, 13, 12, 7, 9, 8), next_instruction=16, syscall_bytes=2
        ),
    ),
    "aarch64": Architecture(
        "aarch64",
        0xC00000B7,
        Register(_NT_ARM_SYSTEM_CALL, 0, "i"),
        Register(NT_PRSTATUS, 0, "q"),
        Register(NT_PRSTATUS, 0, "q"),
    ),
}


@cache
def native() -> Architecture:
    machine = os.uname().machine
    if machine not in ARCHITECTURES:
        raise TracewakeError(f"tracing works on {' and '.join(ARCHITECTURES)}, and this machine is {machine}")
    return ARCHITECTURES[machine]
