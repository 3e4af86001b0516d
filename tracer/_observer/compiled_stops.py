"""Sets up `_compiled.stops`, the C module that handles the most frequent stops.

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
from tracewake.tracer._syscalls.open import OpenFile, PendingReadOnlyOpen
from tracewake.tracer._syscalls.read_write import PendingTransfer, TransferBytes
from tracewake.tracer._syscalls.syscall import Syscall, SyscallDecoder, TraceContext

if USES_COMPILED:
    from tracewake.tracer._compiled import stops


class CompiledStops(NamedTuple):
    """The C module's functions. It must handle no stop while stops are being put off, as during a pause."""

    handle: Callable[[int, int], bool]
    serve: Callable[[int, int, float], tuple[int, int, int]]


def set_up(context: TraceContext, dispatcher: SyscallDispatcher) -> CompiledStops | None:
    if not USES_COMPILED:
        return None
    rows = {
        native().numbers[name]: (found[0], name, *found[1:])
        for name, decoder in table.decoders(native()).items()
        if (found := _handler_for(decoder))
    }
    callbacks = SimpleNamespace(
        syscall=Syscall,
        pending_open=PendingReadOnlyOpen,
        pending_transfer=PendingTransfer,
        enter=dispatcher.enter,
        leave=dispatcher.leave,
        report_failure=dispatcher.report_failure,
    )
    stops.configure(context, native().audit, rows, callbacks)
    return CompiledStops(stops.handle, stops.serve)


def _handler_for(decoder: SyscallDecoder) -> tuple[int, int, object] | None:
    """Return the kind of handler, the position of the path or fd, and the PathArg or Operation."""
    match decoder:
        case OpenFile(path_arg, int(flags)) if path_arg.name == flags - 1:
            return stops.OPEN, flags - 1, path_arg
        case TransferBytes(int(source), None):
            return stops.READ, source, Operation.READ
        case TransferBytes(None, int(sink)):
            return stops.WRITE, sink, Operation.WRITE
        case CloseFd():
            return stops.CLOSE, 0, None
        case mmap.map_file:
            return stops.MAP, 0, None
        case mmap.protect:
            return stops.PROTECT, 0, None
    return None
