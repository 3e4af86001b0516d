"""What a test needs from the machine. Without it the test is skipped, except in CI, which must provide it."""

import os
import shutil

import pytest

from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH

MARKERS = frozenset({"live", "docker", "browser", "evals", "fuzz"})
"""`make test-fast` leaves out the tests that have one of these. pyproject.toml describes them."""

unmarked_tests = []
"""Holds the name of the running test if it has none of the markers. conftest.py keeps it up to date."""


def require(is_there, reason):
    if unmarked_tests:
        pytest.fail(f"{unmarked_tests[0]} needs root or a system package, so mark it @pytest.mark.live")
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        require(shutil.which(program, path=SYSTEM_PATH), f"{program} is not installed")
