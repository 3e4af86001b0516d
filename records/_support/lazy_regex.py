"""Regular expressions that are compiled on first use.

A run needs few of the patterns for secrets and findings, and each takes about 0.3 ms to compile.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = getattr(re.compile(*self._arguments), name)
        return value


def lazy_regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Call the result's own methods. It cannot be passed to a function of `re`."""
    return cast(re.Pattern[AnyStr], _LazyPattern(source, flags))
