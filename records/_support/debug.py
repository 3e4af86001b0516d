"""TRACEWAKE_DEBUG=1 prints the traceback of each exception that becomes a gap or a one-line error."""

import os
import sys

DEBUG_VARIABLE = "TRACEWAKE_DEBUG"


def is_debugging() -> bool:
    return os.environ.get(DEBUG_VARIABLE, "") not in ("", "0")


def debug_traceback(error: BaseException) -> None:
    """Print to standard error if debugging is on. A traceback never goes into a record."""
    if is_debugging():
        # Unlike the traceback module, this hook works in the sandbox, where the observer cannot import.
        sys.__excepthook__(type(error), error, error.__traceback__)
