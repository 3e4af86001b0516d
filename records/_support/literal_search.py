"""Finds literals in a long text, and tries a pattern only where its literal prefix occurs.

Redaction searches each text for about forty literals. glibc's `strstr` uses vector instructions, and is about
ten times as fast at that as `bytes.find` or `re`. Those two serve short texts and other systems.
"""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

MIN_LONG_TEXT = 1024
"""In a shorter text, a call through ctypes costs more than it saves."""
WINDOW = 1 << 17
"""So many bytes are searched for every literal before the next are, because they stay in the CPU's cache."""
_MIN_BYTES_PER_TRY = 512
"""If a literal occurs more often than this, `re` passes over its occurrences sooner than a Python loop."""
_WITHOUT_NUL = bytes.maketrans(b"\0", b"\1")


_strstr: Callable[[int, bytes], int | None] | None = None
if sys.platform == "linux":
    with suppress(ImportError, OSError):  # Reviewing must work in a Python that has no ctypes.
        import ctypes

        _function = ctypes.PyDLL(None).strstr  # Unlike CDLL, it does not release the GIL for each short call.
        _function.argtypes, _function.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
        _strstr = _function


def literals_in(text: bytes, literals: Collection[bytes]) -> list[bytes]:
    """Return those of the literals that may occur in the text. It is all that do, and seldom another."""
    if len(text) < MIN_LONG_TEXT or not _strstr:
        return [it for it in literals if text.find(it) >= 0]
    return [it for it, places in _places(text, literals, most=1).items() if places]


def matches_in(text: bytes, patterns: Mapping[bytes, re.Pattern[bytes]]) -> list[re.Match[bytes]]:
    """Return what `finditer` would, for each pattern in turn. Each match must start with the key."""
    if len(text) < MIN_LONG_TEXT or not _strstr:
        return [found for key in literals_in(text, patterns) for found in patterns[key].finditer(text)]
    matches: list[re.Match[bytes]] = []
    most = len(text) // _MIN_BYTES_PER_TRY + 1
    for key, places in _places(text, patterns, most).items():
        pattern, done = patterns[key], 0
        if len(places) == most:
            matches += pattern.finditer(text, places[0])
            continue
        for place in places:
            if place >= done and (found := pattern.match(text, place)):
                matches.append(found)
                done = found.end()
    return matches


def _places(text: bytes, literals: Collection[bytes], most: int) -> dict[bytes, list[int]]:
    """Return the first `most` offsets of each literal, which is not empty. NUL also matches byte 1."""
    assert _strstr
    places: dict[bytes, list[int]] = {it: [] for it in literals}
    searches = [(it.replace(b"\0", b"\1"), found) for it, found in places.items()]
    overlap = max(map(len, literals), default=0)
    for base in range(0, len(text), WINDOW) if searches else ():
        window = bytes(text[base : base + WINDOW + overlap])
        # A C string ends at its first NUL. CPython puts one after the content of every `bytes`.
        string = ctypes.c_char_p(window.translate(_WITHOUT_NUL) if 0 in window else window)
        address = ctypes.c_void_p.from_buffer(string).value or 0
        for literal, found in searches:
            start = address
            while len(found) < most and (at := _strstr(start, literal)) and at < address + WINDOW:
                found.append(base + at - address)
                start = at + 1
    return places
