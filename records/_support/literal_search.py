"""Finds literals in a long text, and tries a pattern only where its literal prefix occurs.

Redaction searches each text for about forty literals. StringZilla uses vector instructions, and is about ten
times as fast at that as `bytes.find` or `re`.
"""

import re
from collections.abc import Collection, Mapping

from stringzilla import find

_MIN_BYTES_PER_TRY = 512
"""If a literal occurs more often than this, `re` passes over its occurrences sooner than a Python loop."""
_MAX_SEARCHED_BYTES = 64
"""On repetitive text, the time of a search grows with the length of the literal."""


def literals_in(text: bytes, literals: Collection[bytes]) -> list[bytes]:
    """Return those of the literals that may occur in the text. It is all that do, and seldom another."""
    return [it for it in literals if find(text, it[:_MAX_SEARCHED_BYTES]) >= 0]


def matches_in(text: bytes, patterns: Mapping[bytes, re.Pattern[bytes]]) -> list[re.Match[bytes]]:
    """Return what `finditer` would, for each pattern in turn. Each match must start with the key."""
    matches: list[re.Match[bytes]] = []
    for key, pattern in patterns.items():
        if (place := find(text, key)) < 0:
            continue
        tries_left = len(text) // _MIN_BYTES_PER_TRY
        while place >= 0 and tries_left:
            if found := pattern.match(text, place):
                matches.append(found)
            place, tries_left = find(text, key, found.end() if found else place + 1), tries_left - 1
        if place >= 0:
            matches += pattern.finditer(text, place)
    return matches
