"""The observer's two optional C modules. Each has Python code that does the same, and is its reference.

`calls` replaces the most frequent calls through ctypes, and `stops` handles the most frequent ptrace stops.
setup.py builds them where there is a compiler.
"""

import os
import zlib
from importlib import import_module

_FOLDER = os.path.dirname(__file__)


def _checksum(name: str) -> int:
    """setup.py computes the same."""
    with open(f"{_FOLDER}/{name}.c", "rb") as source, open(f"{_FOLDER}/common.h", "rb") as header:
        return zlib.crc32(source.read() + header.read())


def _problem() -> str | None:
    for name in ("calls", "stops"):
        try:
            module = import_module(f"{__name__}.{name}")
        except ModuleNotFoundError:
            return "were not built"
        except ImportError as error:
            return f"cannot be loaded ({error})"
        # After a `git pull` in an editable install, an old module could skip a check that is now needed.
        if _checksum(name) != module.SOURCE_CHECKSUM:
            return "were built from other source"
    return None


PROBLEM = _problem()
"""Why the modules cannot be used, as the end of a sentence about them, or None if they can."""
