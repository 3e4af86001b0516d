"""Builds the seccomp filters from the table: the first one, and one for each later `FilterStage`.

Stops are the main cost of tracing, and a filter cannot tell which file an fd refers to. So the first filter
lets read, write and close pass, and a further filter is injected when a process needs it.
"""

from msgspec.structs import replace

from tracewake.records._format.model import DetailLevel
from tracewake.tracer._kernel import seccomp
from tracewake.tracer._kernel.architectures import Architecture
from tracewake.tracer._kernel.seccomp import ArgumentCondition
from tracewake.tracer._state.fast_paths import NO_FAST_PATHS, FastPath
from tracewake.tracer._state.tasks import FilterStage
from tracewake.tracer._syscalls import table


def first(
    architecture: Architecture,
    detail: DetailLevel,
    *,
    is_only: bool = False,
    sockets: bool = False,
    fast_paths: FastPath = NO_FAST_PATHS,
) -> bytes:
    """With `is_only`, it has the stops of every stage: a process without no_new_privs cannot add a filter.

    With `sockets`, the filters also stop at `table.SOCKET_DATA`.
    """
    stages = list(FilterStage) if is_only else [FilterStage.START]
    rows = _rows(detail, sockets, fast_paths)
    stops = {number: stop for stage in stages for number, stop in _stops(architecture, rows, stage).items()}
    actions: dict[int, int | ArgumentCondition] = {
        number: seccomp.ABSENT if name in table.ABSENT else stops.get(number, seccomp.ALLOW)
        for name, number in architecture.numbers.items()
    }
    return seccomp.build(architecture.audit, actions)


def later(
    architecture: Architecture,
    detail: DetailLevel,
    *,
    sockets: bool = False,
    fast_paths: FastPath = NO_FAST_PATHS,
) -> list[tuple[FilterStage, bytes]]:
    """Return the later filters in the order of injection, so a process's filter count gives its stage."""
    rows = _rows(detail, sockets, fast_paths)
    return [
        (stage, seccomp.build(architecture.audit, stops, otherwise=seccomp.ALLOW))
        for stage in FilterStage
        if stage is not FilterStage.START and (stops := _stops(architecture, rows, stage))
    ]


def _rows(detail: DetailLevel, sockets: bool, fast_paths: FastPath) -> list[tuple[str, table.SyscallRow]]:
    """Within one filter, a later row replaces an earlier one for the same syscall."""
    rows = [(name, row) for name, row in table.ROWS.items() if detail.includes(row.detail)]
    for fast_path in fast_paths:
        rows += table.FAST_PATH_ROWS[fast_path].items()
    if fast_paths & (FastPath.LATE_MAPPINGS | FastPath.LATE_LOADER_MAPPINGS):
        rows.append(("mmap", replace(table.ROWS["mmap"], stage=FilterStage.READING)))
    for name, decoder in table.SOCKET_DATA.items() if sockets else ():
        rows.append((name, table.SyscallRow(decoder, stage=FilterStage.WRITING)))
    return rows


def _stops(
    architecture: Architecture, rows: list[tuple[str, table.SyscallRow]], stage: FilterStage
) -> dict[int, int | ArgumentCondition]:
    return {
        architecture.numbers[name]: row.when or seccomp.STOP
        for name, row in rows
        if name in architecture.numbers and stage is (row.stage if architecture.layout else FilterStage.START)
    }
