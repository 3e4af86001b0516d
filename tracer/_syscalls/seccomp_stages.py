"""The seccomp filters that the table gives: one to start with, and those that a process earns later.

A stop is what tracing costs, and a filter sees only numbers. So calls that matter only to some processes
are left out of the first filter, and a further one is added to a process when it comes to need them.
"""

from tracewake.records._format.model import DetailLevel
from tracewake.tracer._kernel import seccomp
from tracewake.tracer._kernel.architectures import Architecture
from tracewake.tracer._kernel.seccomp import ArgumentCondition
from tracewake.tracer._state.tasks import FilterStage
from tracewake.tracer._syscalls import table


def first(architecture: Architecture, detail: DetailLevel) -> bytes:
    stops = _stops(architecture, detail, FilterStage.START)
    actions: dict[int, int | ArgumentCondition] = {
        number: seccomp.ABSENT if name in table.ABSENT else stops.get(number, seccomp.ALLOW)
        for name, number in architecture.numbers.items()
    }
    return seccomp.build(architecture.audit, actions)


def later(architecture: Architecture, detail: DetailLevel) -> list[tuple[FilterStage, bytes]]:
    """They are always added in this order, so the kernel's count of a process's filters says which it has."""
    stages = (
        (stage, _stops(architecture, detail, stage))
        for stage in FilterStage
        if stage is not FilterStage.START
    )
    return [
        (stage, seccomp.build(architecture.audit, stops, otherwise=seccomp.ALLOW))
        for stage, stops in stages
        if stops
    ]


def _stops(
    architecture: Architecture, detail: DetailLevel, stage: FilterStage
) -> dict[int, int | ArgumentCondition]:
    return {
        architecture.numbers[name]: row.when or seccomp.STOP
        for name, row in table.ROWS.items()
        if name in architecture.numbers
        and detail.includes(row.detail)
        and stage is (row.stage if architecture.frame else FilterStage.START)
    }
