"""Reads the variable that turns the observer's fast paths off, and tells whether its C modules are used."""

import os

from tracewake.tracer import _compiled

SWITCH = "TRACEWAKE_FAST_PATHS"
"""It holds any of the words below, with commas between them. The tests use it to compare the ways."""
ALL_OFF = "0"
ONLY_PYTHON = "python"
"""Work as if the C modules could not be built."""
ALWAYS_SHARE = "share"
"""Share a CPU even on a machine where that is slower."""


def is_switched(word: str) -> bool:
    return word in os.environ.get(SWITCH, "").split(",")


USES_COMPILED = not (_compiled.PROBLEM or is_switched(ALL_OFF) or is_switched(ONLY_PYTHON))
