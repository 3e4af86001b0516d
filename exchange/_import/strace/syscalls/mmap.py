"""Syscalls that map files into memory, where the program can read and write them with no syscall."""

from dataclasses import replace

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import FileMapping, OpenFile
from tracewake.exchange._import.strace.parse.arguments import number
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation

_PAGE = 4096


def map_file(call: LoggedSyscall) -> None:
    """Decode mmap."""
    process, start, flags = call.task.process, call.value, call.argument(3)
    if start is not None:
        _remove_range(call, start, 1)
    if b"MAP_ANONYMOUS" in flags:
        return
    file, protection, shared = ResolvedFile(call.descriptor(4)), call.argument(2), b"MAP_SHARED" in flags
    readable, writes_through = protection != b"PROT_NONE", shared and b"PROT_WRITE" in protection
    if not file.name or (file.name is process.last_mapped and not writes_through):
        return
    if readable:
        call.report(Operation.MAP_READ, file)
    if writes_through:
        call.report(Operation.MAP_WRITE, file)
    if start is None:
        return
    if call.import_context.is_runtime(file.path):
        process.last_mapped = file.name if readable else None
    else:
        end = _end(call, start, 1)
        _track(call, FileMapping(start, end, file.name, readable, shared and not writes_through))


def protect(call: LoggedSyscall) -> None:
    """Decode mprotect."""
    if not (call.succeeded and call.task.process.mappings) or call.argument(2) == b"PROT_NONE":
        return
    for mapping in _remove_range(call, number(call.argument(0)), 1):
        file, writes = ResolvedFile(OpenFile(mapping.name)), b"PROT_WRITE" in call.argument(2)
        if not mapping.readable:
            call.report(Operation.MAP_READ, file)
        if mapping.could_write_through and writes:
            call.report(Operation.MAP_WRITE, file)
        could_still_write = mapping.could_write_through and not writes
        _track(call, replace(mapping, readable=True, could_write_through=could_still_write))


def unmap(call: LoggedSyscall) -> None:
    if call.succeeded:
        _remove_range(call, number(call.argument(0)), 1)


def move(call: LoggedSyscall) -> None:
    """Decode mremap."""
    if (start := call.value) is not None:
        moved = _remove_range(call, number(call.argument(0)), 1)
        _remove_range(call, start, 2)
        for mapping in moved[:1]:
            _track(call, replace(mapping, start=start, end=_end(call, start, 2)))


def _end(call: LoggedSyscall, start: int, length: int) -> int:
    """Return a range's end, rounded up to a page. `length` is the position of the length argument."""
    return start + -(-number(call.argument(length)) // _PAGE) * _PAGE


def _track(call: LoggedSyscall, mapping: FileMapping) -> None:
    mappings = call.task.process.mappings
    if mapping.start < mapping.end and (mapping.could_write_through or not mapping.readable):
        if len(mappings) >= limits.MAPPINGS:
            raise SourceError(f"a process is past the limit of {limits.MAPPINGS:,} mappings of files")
        mappings.append(mapping)


def _remove_range(call: LoggedSyscall, start: int, length: int) -> list[FileMapping]:
    """Remove an address range from the process's tracked mappings, and return the removed parts."""
    if not (mappings := call.task.process.mappings):
        return []
    end = _end(call, start, length)
    if hit := [it for it in mappings if it.start < end and start < it.end]:
        mappings[:] = [it for it in mappings if not (it.start < end and start < it.end)]
    for mapping in hit:
        _track(call, replace(mapping, end=start))
        _track(call, replace(mapping, start=end))
    return [replace(it, start=max(it.start, start), end=min(it.end, end)) for it in hit]
