"""Detects that strace left syscalls out, as with -e trace=, -P or -z. A log does not record its options.

A C library and Go's runtime make certain syscalls before a program's own code runs. A log that lacks them is
filtered, unless its program has no such runtime.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from tracewake.exchange._import.strace.model.assumptions import LocalWorkspace
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import ParsedSyscall

_TLS_SETUP = ("arch_prctl", "set_thread_area", "set_tid_address")
_THREAD_SETUP = (*_TLS_SETUP, "uname", "sched_getaffinity")
_MEMORY_SETUP = ("brk", "mmap", "set_tid_address")
"""Every runtime makes a syscall from each of these two groups, and no -e trace= class covers both."""
_OPENS = ("openat", "open", "openat2", "creat")
_OTHER_FD_SOURCES = ("dup", "dup2", "dup3", "fcntl", "memfd_create")
_LOOKUPS = ("open", "openat", "access", "faccessat")
_LOADER_FILE = re.compile(rb"/etc/ld[\w-]*\.so\.(preload|cache)\Z|/(libc)\.so\.6\Z")
"""Files that glibc's dynamic loader looks for. On NixOS the first is named ld-nix.so.preload."""
_RUNTIME_MARK = re.compile(rb"\.(?:interp|init|init_array|tbss|tdata|gopclntab|gnu\.version)\0|/ld-")
"""ELF sections that only a program with a runtime has, and the path of a dynamic loader."""
_CALL_INSTRUCTION = re.compile(rb"\x0f\x05|\xcd\x80|\x01\x00\x00\xd4")
"""The machine code of `syscall`, `int 0x80` and aarch64's `svc`."""
_LARGEST_BARE_PROGRAM = 4 << 20
_LARGEST_WITH_NO_SECTIONS = 8 << 10
_MAX_NAMES = 1000


class FilteredLogCheck:
    def __init__(self) -> None:
        self._calls: set[str] = set()
        self._loader_files: set[bytes] = set()
        self._mapped_library = False
        self._starts_statically: bool | None = None
        """Whether thread set-up came before any library lookup. If so, later libraries come from dlopen."""
        self._used_unopened_file = False

    def feed(self, call: ParsedSyscall) -> None:
        if len(self._calls) < _MAX_NAMES:
            self._calls.add(call.name)
        if self._starts_statically is None and call.name in _TLS_SETUP:
            self._starts_statically = not (self._loader_files or self._mapped_library)
        if call.name in _LOOKUPS:
            if len(self._loader_files) < 3:
                names = (name for argument in call.arguments[:2] for name in _names(argument))
                self._loader_files |= {it[1] or it[2] for it in map(_LOADER_FILE.search, names) if it}
        elif call.name == "mmap" and not self._mapped_library:
            self._mapped_library = any(b"MAP_DENYWRITE" in argument for argument in call.arguments)
        if not self._has(*_OPENS) and (shown := arguments.DESCRIPTOR.fullmatch(call.arguments[0])):
            # With -y, a memfd or a dup of a standard stream also shows a path, though nothing opened it.
            is_file = (shown[2] or b"").startswith((b"</", b"<\\x2f")) and shown[1] not in (b"0", b"1", b"2")
            self._used_unopened_file |= is_file and not self._has(*_OTHER_FD_SOURCES)

    def signs(self, program: NameNode | None, disk: LocalWorkspace | None) -> Iterator[str]:
        """Yield each sign of filtering, once the whole log has been read. `program` is the first one run."""
        loads = self._mapped_library or {b"cache", b"libc"} <= self._loader_files
        if b"preload" in self._loader_files or (loads and not self._starts_statically):
            if lacking := list(self._missing_from_loader()):
                yield f"a program loads libraries with no {', '.join(lacking)}"
        elif not (self._has(*_THREAD_SETUP) and self._has(*_MEMORY_SETUP)):
            yield from self._signs_without_runtime(program, disk)
        if self._has("munmap") and not self._has("mmap", "shmat"):
            yield "memory is unmapped, and no call maps any"
        if self._used_unopened_file and not self._has(*_OPENS):
            yield "a file is used, and no call opens one"

    def _has(self, *names: str) -> bool:
        return not self._calls.isdisjoint(names)

    def _missing_from_loader(self) -> Iterator[str]:
        """Yield the steps of glibc's dynamic loader that the log lacks.

        A loader that cannot find a library prints an error with writev, and skips the later steps.
        """
        gave_up = self._has("writev") and not self._has("munmap", "mprotect")
        needed: list[tuple[str, ...]] = [("brk",), ("mmap",)]
        if self._mapped_library or self._loader_files != {b"preload"} or not self._has("mprotect"):
            needed += [_OPENS, ("close",)]
        if self._mapped_library or (b"libc" in self._loader_files and not gave_up):
            needed += [("read",)]
        if not gave_up:
            needed += [("mprotect",)]
            # aarch64, which has no access(), sets the thread pointer without a syscall.
            needed += [("arch_prctl", "set_thread_area")] if self._has("access") else []
        if self._has("set_robust_list", "rseq"):
            needed += [("set_tid_address",)]
        yield from (names[0] for names in needed if not self._has(*names))
        if b"preload" not in self._loader_files:
            yield "look for /etc/ld.so.preload"

    def _signs_without_runtime(self, program: NameNode | None, disk: LocalWorkspace | None) -> Iterator[str]:
        sign = "it has none of the calls with which a C library starts"
        content = disk.head(program, _LARGEST_BARE_PROGRAM) if disk and program else b""
        if content:
            # A log of only execve and exit is complete only if the program can make no other syscall.
            shows_work = bool(self._calls - {"execve", "exit", "exit_group"})
            if _has_no_runtime(content) and (shows_work or len(_CALL_INSTRUCTION.findall(content)) <= 1):
                return
        elif self._has("exit") and not self._has("exit_group", "clone", "clone3"):
            return  # Every runtime ends a program with exit_group.
        else:
            sign += "; if its program has none, import the log where that program is"
        yield sign


def _has_no_runtime(program: bytes) -> bool:
    limit = _LARGEST_BARE_PROGRAM if b".text\0" in program else _LARGEST_WITH_NO_SECTIONS
    return program.startswith(b"\x7fELF") and len(program) < limit and not _RUNTIME_MARK.search(program)


def _names(argument: bytes) -> tuple[bytes, ...]:
    with suppress(arguments.NotInLogError):
        return arguments.strings(argument[:1000]) if argument.startswith(b'"') else ()
    return ()
