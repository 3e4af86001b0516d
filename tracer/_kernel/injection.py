"""Makes a stopped tracee install a seccomp filter, and then repeat the syscall that it was entering."""

import struct

from tracewake.tracer._kernel import libc, procfs, ptrace, seccomp
from tracewake.tracer._kernel.architectures import native

_HEADER = struct.Struct("HP")


class FilterInjection:
    """Create at a syscall-entry stop of a single-threaded process, and call `end` at the exit stop."""

    def __init__(self, tid: int, program: bytes) -> None:
        layout = native().layout
        assert layout is not None
        self._tid, self._address = tid, _private_memory(tid)
        data = _HEADER.pack(len(program) // 8, self._address + _HEADER.size) + program
        self._memory = libc.read_memory(tid, self._address, len(data))
        self._registers = ptrace.registers(tid)
        registers = list(self._registers)
        registers[layout.number] = native().numbers["seccomp"]
        arguments = seccomp.SET_MODE_FILTER, seccomp.FLAG_SPEC_ALLOW, self._address
        for index, value in zip(layout.arguments, arguments, strict=True):
            registers[index] = value
        libc.write_memory(tid, self._address, data)
        ptrace.set_registers(tid, registers)
        self._registers[layout.result] = self._registers[layout.number]
        self._registers[layout.next_instruction] -= layout.syscall_bytes

    def end(self) -> None:
        libc.write_memory(self._tid, self._address, self._memory)
        ptrace.set_registers(self._tid, self._registers)


def _private_memory(tid: int) -> int:
    """Return the address of a private anonymous page, where no other process can alter the filter."""
    maps = procfs.read(b"/proc/%d/maps" % tid)
    # Match at the start of a line: the name of a mapped file could imitate these fields.
    for line in reversed(maps.split(b"\n")):
        addresses, _, rest = line.partition(b" ")
        if rest.startswith(b"rw-p 00000000 00:00 0 "):
            return int(addresses.partition(b"-")[0], 16)
    raise OSError(0, "it has no private memory")
