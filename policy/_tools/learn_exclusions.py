"""Orders a draft's patterns, and adds the `!` patterns that keep wide ones from granting secrets."""

import re
from collections.abc import Iterator, Sequence

from tracewake.policy._config.sensitive_paths import CREDENTIALS
from tracewake.policy._matching.paths import EXCEPT, PathPatterns, PatternRoots
from tracewake.policy._tools.learn_accesses import WORKSPACE, ObservedAccesses, PathParts
from tracewake.policy._tools.learn_globs import spell_exactly
from tracewake.policy._tools.learn_sensitive import KEY_KINDS, KEY_NAMES
from tracewake.policy._warnings.pattern_overlap import IN_PLACE, samples, shadowed
from tracewake.records._support.text import encode


def guarded(
    found: set[str], used: set[PathParts], uses: ObservedAccesses, all_roots: set[PatternRoots], *, keys: bool
) -> list[str]:
    """Return the final list. With `keys`, also exclude common key file names, even if no run had one."""
    grants = _ordered(found, uses)
    grants += _used_but_excluded(grants, used - uses.secrets, all_roots)
    taken = dict.fromkeys(_usual_keys(grants) if keys else ())
    regranted: set[str] = set()
    for roots in sorted(all_roots, key=repr):
        granted, exclusions = PathPatterns(grants, roots), PathPatterns(taken, roots)
        own_files = (pattern for pattern in CREDENTIALS if keys and pattern.startswith("~"))
        for pattern in (*own_files, *sorted(map(spell_exactly, uses.secrets))):
            path = samples(pattern, roots)[-1]
            if granted.match(path) and not exclusions.match(path):
                taken[pattern] = None
        exclusions = PathPatterns(taken, roots)
        for name in used - uses.secrets:
            if exclusions.match(path := _path(name, roots)):
                regranted.add(_regrant(name, granted.match(path) or "", uses))
    return [*grants, *(EXCEPT + pattern for pattern in taken), *sorted(regranted)]


def _ordered(found: set[str], uses: ObservedAccesses) -> list[str]:
    """Order the grants, and exclude any parent of the workspace or home that a wide pattern covers."""
    outside = PathPatterns(sorted(pattern for pattern in found if pattern.startswith("/")), IN_PLACE)
    parents = dict(_granted_parents(outside, uses))
    wide = sorted(set(parents.values()))
    others = sorted(found - set(wide), key=lambda pattern: (pattern.startswith(("/", "~/")), pattern))
    grants = [*wide, *(f"{EXCEPT}{spell_exactly(folder)}/**" for folder in parents), *others]
    needless = shadowed(grants, IN_PLACE)
    return [pattern for position, pattern in enumerate(grants) if position not in needless]


def _used_but_excluded(grants: list[str], used: set[PathParts], all_roots: set[PatternRoots]) -> list[str]:
    """Return exact patterns for the files that were used but lie in an excluded directory."""
    lists = [(PathPatterns(grants, roots), roots) for roots in all_roots]
    return sorted(
        spell_exactly(name)
        for name in used
        if any((granted.deciding(_path(name, roots)) or "").startswith(EXCEPT) for granted, roots in lists)
    )


def _path(name: PathParts, roots: PatternRoots) -> bytes:
    return roots.path("/".join(name) or "/")


def _granted_parents(outside: PathPatterns, uses: ObservedAccesses) -> Iterator[tuple[PathParts, str]]:
    """Yield the first parent of each workspace or home that is granted whole but where no run made a file."""
    for anchor in sorted(uses.anchors):
        for folder in (anchor[:depth] for depth in range(3, len(anchor) + 1)):
            pattern = outside.match(encode("/".join(folder)))
            if pattern and pattern.endswith("/**") and all(it[: len(folder)] != folder for it in uses.made):
                yield folder, pattern
                break


def _usual_keys(grants: Sequence[str]) -> list[str]:
    wide = [it for it in grants if it.endswith(("*", "?")) and it[0] != EXCEPT and "__pycache__" not in it]
    tops = {match[0] for pattern in wide if (match := re.match(r"/tmp/|~/|(?!/)", pattern))}
    return [*KEY_NAMES, *(top + kind for top in sorted(tops) for kind in KEY_KINDS)] if wide else []


def _regrant(name: PathParts, grant: str, uses: ObservedAccesses) -> str:
    """Return a pattern that grants again a used file that is only named like a key, such as a certificate."""
    # A directory that the run made, such as pytest's numbered one, may have another name next time.
    is_in_new_folder = any(name[:depth] in uses.made for depth in range(1, len(name)))
    is_changing = grant.endswith("/**") and (is_in_new_folder or re.search(r"[*?]", grant[:-2]))
    return f"{grant}/{spell_exactly((WORKSPACE, name[-1]))}" if is_changing else spell_exactly(name)
