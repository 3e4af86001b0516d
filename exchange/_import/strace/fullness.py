"""Signs that a log leaves calls out, as with -e trace=, -P or -z. No log says so itself."""

from collections.abc import Iterator

from tracewake.exchange._import.strace import syntax
from tracewake.exchange._import.strace.syntax import Parsed

_ANY_START = {"brk", "mmap", "arch_prctl", "set_tid_address"}
_GLIBC_START = ("read", "mmap", "mprotect", "close", "brk", "set_tid_address")
_PRELOAD, _CACHE = b"/etc/ld.so.preload", b"/etc/ld.so.cache"


class Fullness:
    def __init__(self) -> None:
        self._calls: set[str] = set()
        self._loader_files: set[bytes] = set()
        self._mapped_library = False

    def feed(self, call: Parsed) -> None:
        if len(self._calls) < 1000:
            self._calls.add(call.name)
        if call.name in ("open", "openat", "access", "faccessat") and len(self._loader_files) < 2:
            names = {name for argument in call.arguments[:2] for name in _names(argument)}
            self._loader_files |= names & {_PRELOAD, _CACHE}
        elif call.name == "mmap" and not self._mapped_library:
            self._mapped_library = any(b"MAP_DENYWRITE" in argument for argument in call.arguments)

    def signs(self) -> Iterator[str]:
        """For a log that has reached its end."""
        if not self._calls & _ANY_START:
            yield "it has none of the calls with which every program starts"
        elif self._mapped_library or _CACHE in self._loader_files:
            lacking = [name for name in _GLIBC_START if name not in self._calls]
            lacking += [] if self._calls & {"open", "openat"} else ["openat"]
            lacking += [] if _PRELOAD in self._loader_files else [f"look for {_PRELOAD.decode()}"]
            if lacking:
                yield f"a program loads libraries with no {', '.join(lacking)}"


def _names(argument: bytes) -> tuple[bytes, ...]:
    try:
        return syntax.strings(argument[:200]) if argument.startswith(b'"') else ()
    except syntax.Unshown:
        return ()
