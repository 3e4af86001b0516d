"""Regular expressions that are compiled on first use.

A run needs few of the patterns for secrets and findings, and each takes about 0.3 ms to compile.
"""

import re
from collections.abc import Callable
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self._arguments = source, flags
        self._compiled: re.Pattern[Any] | None = None
        _patterns.append(self)

    def compiled(self) -> re.Pattern[Any]:
        self._compiled = self._compiled or re.compile(*self._arguments)
        return self._compiled

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = getattr(self.compiled(), name)
        return value


_patterns: list[_LazyPattern] = []


def lazy_regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Call the result's own methods. It cannot be passed to a function of `re`."""
    return cast(re.Pattern[AnyStr], _LazyPattern(source, flags))


def compile_steps() -> list[Callable[[], object]]:
    """Return a function for each pattern so far, which compiles it ahead of its use."""
    return [pattern.compiled for pattern in _patterns]
