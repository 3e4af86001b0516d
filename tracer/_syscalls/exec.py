"""execve and execveat, with the interpreters and the dynamic loader that the kernel loads for them."""

import os
import signal
import struct
from contextlib import suppress

from msgspec import Struct

from tracewake.records import Event, Operation
from tracewake.records._format.linux_requests import AT_EXECVE_CHECK
from tracewake.records._format.model import DetailLevel
from tracewake.records._format.syscalls import PathArg
from tracewake.tracer._kernel import procfs
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, FilterStage, UnreadableArgumentError
from tracewake.tracer._syscalls.metadata import ReadMetadata
from tracewake.tracer._syscalls.mmap import file_mappings
from tracewake.tracer._syscalls.syscall import Syscall, expected_result

MAX_ARGV_BYTES = 32 << 10
_MAX_INTERPRETERS = 5
_SHEBANG_BYTES = 256
_ELF_HEADER = struct.Struct("5s27xQ16xH")
"""The magic number with the class, and the offset and number of the program headers."""
_PROGRAM_HEADER = struct.Struct("I4xQ16xQ16x")
"""A segment's type, offset and size."""
_PT_INTERP = 3
_PATH_MAX = 4096


class ExecuteProgram(Struct, frozen=True):
    path_arg: PathArg

    def __call__(self, call: Syscall) -> ExitHandler | None:
        if self.path_arg.flags and call.integer(self.path_arg.flags) & AT_EXECVE_CHECK:
            # AT_EXECVE_CHECK only asks whether the file may be run, as access() does.
            return ReadMetadata(self.path_arg)(call) if call.context.detail is DetailLevel.ALL else None
        file = call.locate(self.path_arg)
        interpreters = _interpreters(call, file)
        if call.enforcer:
            events = _expected_events(call, file, interpreters)
            if any(map(call.enforcer.forbids, events)) and not self._is_hook(call, file):
                call.enforcer.check(call, events)
        process = call.task.process
        process.in_exec += 1
        if process.other_threads:
            call.context.cpu_sharing.unpin()  # The thread may be about to get its leader's tid.

        def finish(result: int | None) -> None:
            process.in_exec -= 1
            loaded = _loaded(call) if result == 0 else None
            agents = call.context.agents if loaded else None
            is_direct = loaded is not None and file.is_same(loaded.program.stat)
            if loaded and agents and is_direct and agents.take_over_hook(call.task, file, loaded.argv):
                return  # The shell will exit before its first syscall, so there is nothing to judge.
            argv = call.context.snapshotter.secrets.in_command(loaded.argv) if loaded else ()
            tool_call = agents.call_id_of(call.task) if agents else None
            events = [call.report(Operation.EXECUTE, file, result, argv=argv, tool_call=tool_call)]
            if loaded is None:
                return
            if process.is_first:
                process.is_first = False
                _check_inherited_fds(call)
            process.program = os.path.basename(file.named or file.path)
            process.latent_mappings = False
            process.last_mapped = None
            process.has_own_memory = True
            if known := call.context.known_results:
                known.forget(process.pid)
            # If /proc/PID/exe is neither the named file nor one of its interpreters, report it too.
            expected = any(known.is_same(loaded.program.stat) for known in (file, *interpreters))
            for interpreter in interpreters if expected else [*interpreters, loaded.program]:
                events.append(call.report(Operation.EXECUTE, interpreter, 0, interpreter=True))
            events += [call.report(Operation.MAP_READ, loader, 0) for loader in loaded.loaders]
            if call.enforcer and any(map(call.enforcer.forbids, events)):
                # The program was swapped after the check. It has not run an instruction yet.
                os.kill(process.pid, signal.SIGKILL)

        return finish

    def _is_hook(self, call: Syscall, file: ResolvedFile) -> bool:
        """Whether the observer will answer in place of this program, which then needs no permission."""
        if call.context.agents is None or self.path_arg.name is None:
            return False
        argv: list[bytes] = []
        address = call.arguments[self.path_arg.name + 1]
        while address and len(argv) < 4 and (word := int.from_bytes(call.task.read(address, 8), "little")):
            try:
                argv.append(call.task.read_string(word))
            except UnreadableArgumentError:
                return False
            address += 8
        return call.context.agents.is_hook(call.task, file, argv)


def _expected_events(call: Syscall, file: ResolvedFile, interpreters: list[ResolvedFile]) -> list[Event]:
    events = [call.expect(Operation.EXECUTE, file, expected_result(file))]
    events += [call.expect(Operation.EXECUTE, it, interpreter=True) for it in interpreters if it.stat]
    if (name := _loader_name([file, *interpreters][-1])) and (loader := call.resolve(name)).stat:
        events.append(call.expect(Operation.MAP_READ, ResolvedFile(loader.path, loader.stat, loader.handle)))
    return events


def _loader_name(file: ResolvedFile) -> bytes | None:
    """Return the dynamic loader that a 64-bit ELF program names."""
    if file.stat is None or not (file.is_file and file.stat.st_mode & 0o111):
        return None
    with (
        suppress(OSError, OverflowError, struct.error),
        open(os.open(file.handle, os.O_NONBLOCK), "rb", 0) as elf,
    ):
        magic, start, count = _ELF_HEADER.unpack(elf.read(_ELF_HEADER.size))
        table = os.pread(elf.fileno(), count * _PROGRAM_HEADER.size, start) if magic == b"\x7fELF\2" else b""
        for kind, offset, length in _PROGRAM_HEADER.iter_unpack(table):
            if kind == _PT_INTERP:
                return os.pread(elf.fileno(), min(length, _PATH_MAX), offset).partition(b"\0")[0]
    return None


class _LoadedProgram(Struct, frozen=True):
    program: ResolvedFile
    loaders: list[ResolvedFile]
    argv: tuple[bytes, ...]


def _loaded(call: Syscall) -> _LoadedProgram:
    tid = call.task.tid
    program = call.context.resolver.follow_link(call.task, b"/proc/%d/exe" % tid)
    assert program.stat is not None
    others = {found.inode: found for found in file_mappings(tid) if found.inode != program.stat.st_ino}
    argv = procfs.read(b"/proc/%d/cmdline" % tid, MAX_ARGV_BYTES).removesuffix(b"\0").split(b"\0")
    loaders = [file for file in (it.file(call) for it in others.values()) if not program.is_same(file.stat)]
    return _LoadedProgram(program, loaders, tuple(argv))


def _check_inherited_fds(call: Syscall) -> None:
    """Start tracing reads and writes if the step inherited an fd to record, as no open will start it."""
    for number in os.listdir(call.task.fd_directory):
        if not call.context.is_runtime(call.context.resolver.resolve_fd(call.task, int(number)).path):
            call.task.process.require_stage(FilterStage.WRITING)


def _interpreters(call: Syscall, file: ResolvedFile) -> list[ResolvedFile]:
    """Return the chain of #! interpreters of a script. An interpreter can itself be a script."""
    found: list[ResolvedFile] = []
    while file.is_file and len(found) < _MAX_INTERPRETERS and (name := _shebang(file)):
        file = call.resolve(name)
        found.append(file)
    return found


def _shebang(file: ResolvedFile) -> bytes | None:
    if file.stat is None or not file.stat.st_mode & 0o111:
        return None
    try:
        head = procfs.read(file.handle, _SHEBANG_BYTES)
    except PermissionError:
        return None
    if not head.startswith(b"#!"):
        return None
    return head[2:].split(b"\n")[0].split(b"\0")[0].replace(b"\t", b" ").strip(b" ").split(b" ")[0]
