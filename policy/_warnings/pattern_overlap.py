"""Tests whether one pattern covers another, by matching it against sample paths of the other."""

import re
from collections.abc import Sequence
from itertools import accumulate
from operator import ne

from tracewake.policy._matching.paths import EXCEPT, PathPatterns, PatternRoots
from tracewake.records._support.text import encode

_WILDCARD = re.compile(r"\*|\?|\[!?\]?[^\]]*\]")
_UNUSED_CHAR = "\ue000"
"""A private-use character that real patterns do not contain, so only a wildcard matches it."""
ANY_NAME = encode("/" + _UNUSED_CHAR)
IN_PLACE = PatternRoots("/workspace", "/home/someone")
"""Roots like those of host mode, where the home is not /tmp as it is in a sandbox."""
_MAX_COMPARED = 50
_LENGTHS_AND_DEPTHS = ((0, 0), (1, 1), (40, 2), (0, 24), (40, 0))


def samples(pattern: str, roots: PatternRoots) -> list[bytes]:
    """Return sample paths for a pattern. Another that matches them all covers it, unless that has `[...]`."""
    base, own = roots.split(pattern.removeprefix(EXCEPT))
    found = []
    for length, depth in _LENGTHS_AND_DEPTHS:
        names = list(base)
        for name in [*own, "**"] if pattern.endswith("/") else own:
            names += [_UNUSED_CHAR] * depth if name == "**" else [_fill(name, length) or _UNUSED_CHAR]
        found.append(encode("/" + "/".join(names)))
    return list(dict.fromkeys(found))


def _fill(name: str, length: int) -> str:
    def fill(match: re.Match[str]) -> str:
        text = match[0]
        return _UNUSED_CHAR * length if text == "*" else text[1] if len(text) == 3 else _UNUSED_CHAR

    return _WILDCARD.sub(fill, name)


def shadowed(
    patterns: Sequence[str], roots: PatternRoots, *, names_cover_below: bool = False
) -> dict[int, int]:
    """Map the position of each redundant pattern to the position of a pattern that covers it."""
    matcher = PathPatterns(patterns, roots, names_cover_below=names_cover_below)
    is_exception = [pattern.startswith(EXCEPT) for pattern in patterns]
    # Order matters across a `!` pattern, so compare only within consecutive grants or consecutive `!`s.
    runs = list(accumulate(map(ne, is_exception, [False, *is_exception])))
    covers = []
    for position, pattern in enumerate(patterns):
        is_tree = names_cover_below and not _WILDCARD.search(pattern)
        paths = samples(pattern + "/" * is_tree, roots)
        matches = ({at for at, _ in matcher.entries(path, _MAX_COMPARED)} for path in paths)
        matching = set.intersection(*matches)
        covers.append({other for other in matching if runs[other] == runs[position]} - {position})
    found: dict[int, int] = {}
    for position, others in enumerate(covers):
        for other in sorted(others):
            is_later_duplicate = other > position and position in covers[other]
            if not is_later_duplicate and "[!" not in patterns[other]:
                found.setdefault(position, other)
    return found
