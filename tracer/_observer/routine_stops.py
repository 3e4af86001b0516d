"""Sets up `compiled_stops`, which handles the most frequent stops if it could be built at installation.

Those are read-only opens, mappings of system files, reads and writes, and the stops that need no decoding
in a single-threaded process.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from tracewake.records import Operation
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.switches import USES_COMPILED
from tracewake.tracer._observer.dispatch import SyscallDispatcher
from tracewake.tracer._syscalls import mmap, table
from tracewake.tracer._syscalls.close import CloseFd
from tracewake.tracer._syscalls.open import OpenFile, PendingRead
from tracewake.tracer._syscalls.read_write import PendingTransfer, TransferBytes
from tracewake.tracer._syscalls.syscall import Syscall, SyscallDecoder, TraceContext

if USES_COMPILED:
    from tracewake.tracer._observer import compiled_stops


class RoutineStops(NamedTuple):
    """The functions of `compiled_stops`. Call neither while stops are being put off, as during a pause."""

    handle: Callable[[int, int], bool]
    serve: Callable[[int, int], tuple[int, int, int]]


def set_up(context: TraceContext, dispatcher: SyscallDispatcher) -> RoutineStops | None:
    if not USES_COMPILED:
        return None
    rows = {
        native().numbers[name]: (found[0], name, *found[1:])
        for name, row in table.rows(native()).items()
        if (found := _kind_of(row.decoder))
    }
    hooks = SimpleNamespace(
        syscall=Syscall,
        pending_read=PendingRead,
        pending_transfer=PendingTransfer,
        enter=dispatcher.enter,
        leave=dispatcher.leave,
    )
    compiled_stops.configure(context, native().audit, rows, hooks)
    return RoutineStops(compiled_stops.handle, compiled_stops.serve)


def _kind_of(decoder: SyscallDecoder) -> tuple[int, int, object] | None:
    """Return the kind of handler, the position of the path or fd, and the PathArg or Operation."""
    match decoder:
        case OpenFile(path_arg, int(flags)) if path_arg.name == flags - 1:
            return compiled_stops.OPEN, flags - 1, path_arg
        case TransferBytes(int(source), None):
            return compiled_stops.READ, source, Operation.READ
        case TransferBytes(None, int(sink)):
            return compiled_stops.WRITE, sink, Operation.WRITE
        case CloseFd():
            return compiled_stops.CLOSE, 0, None
        case mmap.map_file:
            return compiled_stops.MAP, 0, None
        case mmap.protect:
            return compiled_stops.PROTECT, 0, None
    return None
