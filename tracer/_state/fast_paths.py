"""Names the ways in which the observer saves stops, and chooses those that are sound for a run."""

import os
from enum import Flag, auto

from tracewake.records._format.model import DetailLevel

SWITCH = "TRACEWAKE_FAST_PATHS"
"""If this variable is 0, the observer uses none of them. The tests compare both ways."""
ALWAYS_SHARE = "share"
"""With this value of the switch, the observer shares a CPU even on a machine where that is slower."""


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
    if os.environ.get(SWITCH) == "0":
        return NO_FAST_PATHS
    if system_is_writable:
        return FastPath.SHARED_CPU
    mappings = FastPath.LATE_MAPPINGS if detail is DetailLevel.ACCESS else FastPath.LATE_LOADER_MAPPINGS
    return FastPath.SHARED_CPU | FastPath.KNOWN_RESULTS | mappings
