"""mmap and mprotect. A mapping is reported as an access, because using it takes no further syscall."""

import mmap
import re
from collections.abc import Iterator
from typing import NamedTuple

from tracewake.records import Operation
from tracewake.tracer._kernel import libc, procfs
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, FilterStage
from tracewake.tracer._syscalls.syscall import Syscall, succeeded

_FILE_MAPPING = re.compile(rb"^(\w+)-(\w+) (....) \w+ \S+ (\d+) +(/(?!SYSV).*)", re.MULTILINE)
_MAP_READ = Operation.MAP_READ
_ANY_ACCESS = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC


class FileMapping(NamedTuple):
    start: int
    end: int
    readable: bool
    """True for any access: on both architectures a writable or executable page can also be read."""
    writes_through: bool
    path: bytes
    inode: int
    is_shared: bool

    def file(self, call: Syscall) -> ResolvedFile:
        # /proc/PID/maps writes a newline as \012, and leaves a real backslash as it is.
        for path in (self.path, self.path.replace(b"\\012", b"\n")):
            found = call.context.resolver.resolve_listed(call.task, path)
            # On overlayfs the listed inode can be the one from before a copy-up.
            if found.stat and (found.stat.st_ino == self.inode or call.context.inodes.copies_up):
                return found
        path = self.path.removesuffix(b" (deleted)")
        return ResolvedFile(path[1:] if path.startswith(b"/memfd:") else path, None, path)


def file_mappings(tid: int) -> Iterator[FileMapping]:
    for start, end, access, inode, path in _FILE_MAPPING.findall(procfs.read(b"/proc/%d/maps" % tid)):
        readable, writes_through = access[:3] != b"---", access[1::2] == b"ws"
        is_shared = access.endswith(b"s")
        yield FileMapping(int(start, 16), int(end, 16), readable, writes_through, path, int(inode), is_shared)


def map_file(call: Syscall) -> ExitHandler | None:
    """Decode mmap. Anonymous mappings do not get here: the seccomp filter allows them."""
    task, resolver, known = call.task, call.context.resolver, call.context.known_results
    # Resuming early means an exit stop. A loader's MAP_FIXED mappings give no event, so they need none.
    if not (call.arguments[3] & libc.MAP_FIXED or call.enforcer or known):
        task.resume_at_entry()
    handle, text = resolver.fd_link(task, call.arguments[4] & 0xFFFFFFFF)
    protection, shared = call.arguments[2], call.arguments[3] & mmap.MAP_SHARED
    writes_through = shared and protection & mmap.PROT_WRITE
    if text == task.process.last_mapped and not writes_through and text not in call.context.system.paths:
        return None
    file = resolver.follow_link(task, handle, text)
    if not file.path.startswith(b"/"):
        return None
    if call.enforcer:
        wanted = ((_MAP_READ, protection & _ANY_ACCESS), (Operation.MAP_WRITE, writes_through))
        call.enforcer.check(
            call, [call.expect(it, file) for it, is_on in wanted if is_on], by_descriptor=True
        )
    if known and known.will_map(call, file):
        event = call.report(_MAP_READ, file, 0)
        if not call.approvals:
            known.remember_mapping(text, event)
        task.process.last_mapped = text
        return None
    task.resume_at_entry()
    latent = not protection & _ANY_ACCESS or (shared and not writes_through)
    if latent and not call.context.is_runtime(file.path):
        call.task.process.latent_mappings = True
        task.process.require_stage(FilterStage.EVERYTHING)

    def finish(result: int | None) -> None:
        task.resume_at_exit()
        if protection & _ANY_ACCESS:
            call.report(_MAP_READ, file, result)
            if succeeded(result) and call.context.is_runtime(text):
                task.process.last_mapped = text
        if writes_through:
            call.report(Operation.MAP_WRITE, file, result)

    return finish


def protect(call: Syscall) -> ExitHandler | None:
    """Decode mprotect, which can make a file mapping readable or writable after the mmap."""
    if not call.task.process.latent_mappings:
        return None
    start, end, protection = call.arguments[0], call.arguments[0] + call.arguments[1], call.integer(2)
    affected = [found for found in file_mappings(call.task.tid) if found.start < end and start < found.end]
    if not affected:
        return None
    if call.enforcer:
        events = [call.expect(_MAP_READ, it.file(call)) for it in affected if not it.readable]
        shared = (
            it for it in affected if protection & mmap.PROT_WRITE and it.is_shared and not it.writes_through
        )
        events += [call.expect(Operation.MAP_WRITE, it.file(call)) for it in shared]
        call.enforcer.check(call, events, by_descriptor=True)

    def finish(result: int | None) -> None:
        if not succeeded(result):
            return
        mappings = file_mappings(call.task.tid) if protection & mmap.PROT_WRITE else ()
        writable = {it.inode for it in mappings if it.writes_through and it.start < end and start < it.end}
        for found in affected:
            if not found.readable:
                call.report(Operation.MAP_READ, found.file(call), result)
            if found.inode in writable and not found.writes_through:
                call.report(Operation.MAP_WRITE, found.file(call), result)

    return finish
