"""Names the ways in which the observer saves stops, and chooses those that are sound for a run."""

from enum import Flag, auto

from tracewake.records._format.model import DetailLevel
from tracewake.tracer._kernel.switches import ALL_OFF, is_switched


class FastPath(Flag):
    SHARED_CPU = auto()
    """Pin the observer and a tracee that stops often to one CPU."""
    KNOWN_RESULTS = auto()
    """Leave out the exit stop of an open or a mapping of a system file, if its result is certain."""
    LATE_MAPPINGS = auto()
    """Stop at private mappings only once a process has had a file that is recorded. For detail `access`."""
    LATE_LOADER_MAPPINGS = auto()
    """The same, for only the mappings with which the dynamic loader fills in a library that it has mapped."""


NO_FAST_PATHS = FastPath(0)


def choose_fast_paths(detail: DetailLevel, *, system_is_writable: bool) -> FastPath:
    if is_switched(ALL_OFF):
        return NO_FAST_PATHS
    if system_is_writable:
        return FastPath.SHARED_CPU
    mappings = FastPath.LATE_MAPPINGS if detail is DetailLevel.ACCESS else FastPath.LATE_LOADER_MAPPINGS
    return FastPath.SHARED_CPU | FastPath.KNOWN_RESULTS | mappings
