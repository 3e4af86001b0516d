"""Generalises many paths into a few glob patterns that are no wider than necessary."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from tracewake.policy._tools.learn_accesses import HOME, ROOT, WORKSPACE, ObservedAccesses, PathParts
from tracewake.policy._tools.learn_names import exact, extension, generalised

_TOOL_FOLDERS = re.compile(
    r"\.(git|hg|venv|tox|nox|hypothesis|\w+_cache)|node_modules|(site|dist)-packages|python3\.\d+t?"
    r"|__pycache__|pytest-of-.+"
)
"""Directories in which a tool uses different files on each run, so they are granted whole."""
_TEMPORARY = ((ROOT, "tmp"), (ROOT, "var", "tmp"), (ROOT, "proc"))
_SHARED = {(HOME, *name.split("/")) for name in ".config .cache .local .local/share .local/state".split()}
_CODE = frozenset(".py .js .mjs .ts .tsx .c .h .cc .cpp .go .rs .java .rb".split())
"""Source file extensions. Work on a project adds such files and they are not keys, so `*.ext` is safe."""
_BYTECODE = "__pycache__"
_FEW = 3
"""Fewer files than this are named one by one."""
_MANY = 8
"""A folder that would need more patterns than this is granted whole."""
_TOO_MANY = 24
"""Like `_MANY`, but for the workspace's top directory."""
_MAX_DEPTH = 32


def spell(name: PathParts) -> str:
    """Join a `PathParts` whose components are already escaped into one pattern."""
    start, *names = name
    if start != WORKSPACE or not names or names[0].startswith(("!", "~")):
        return "/".join(name) or "/"
    return "/".join(names)


def spell_exactly(name: PathParts) -> str:
    return spell((name[0], *map(exact, name[1:])))


class GlobBuilder:
    def __init__(self, uses: ObservedAccesses) -> None:
        self._uses = uses
        self._held: dict[PathParts, Counter[str]] = defaultdict(Counter)
        """For each folder, how many files of each extension were anywhere below it before the runs."""
        self._beside = Counter((name[:-1], extension(name[-1])) for name in uses.known)
        for name in uses.known:
            for depth in range(1, len(name)) if _BYTECODE not in name else ():
                self._held[name[:depth]][extension(name[-1])] += 1

    def patterns(self, names: Iterable[PathParts]) -> set[str]:
        found: set[PathParts] = set()
        plain: dict[str, list[PathParts]] = defaultdict(list)
        for name in names:
            if pattern := self._changing(name):
                found.add(pattern)
            else:
                plain[name[0]].append(name)
        for start, used in plain.items():
            found |= self._folder((start,), used)
        return set(map(spell, _thinned(found)))

    def _changing(self, name: PathParts) -> PathParts | None:
        """Return a pattern for a path whose name may differ in the next run, or None if it is stable."""
        uses, pattern = self._uses, name[:1]
        for depth, own in enumerate(name[1:], 2):
            here = name[:depth]
            if own == _BYTECODE and name[0] == WORKSPACE:
                return WORKSPACE, "**", own, "**"
            if (_TOOL_FOLDERS.fullmatch(own) and name[-2:] != ("bin", own)) or depth > _MAX_DEPTH:
                return *pattern, exact(own), "**"
            is_scratch = here[:-1] in _TEMPORARY and here not in uses.anchors
            is_unnamed = own.startswith("#") and here == name and here not in uses.known
            if not (here in uses.made or is_unnamed or (is_scratch and (here in uses.gone or own.isdigit()))):
                pattern += (exact(own),)
                continue
            pattern += (generalised(own, temporary=is_scratch or here in uses.gone),)
            if here == name or (here in uses.made_folders and here not in _SHARED):
                return (*pattern, "**") if here in uses.made_folders and here not in _SHARED else pattern
        return pattern if name[:2] == (ROOT, "proc") else None

    def _folder(self, folder: PathParts, used: list[PathParts]) -> set[PathParts]:
        own = (folder[0], *map(exact, folder[1:]))
        below: dict[str, list[PathParts]] = defaultdict(list)
        for name in used:
            if len(name) > len(folder):
                below[name[len(folder)]].append(name)
        parts = {own} if folder in used else set()
        for child, names in below.items():
            parts |= self._folder((*folder, child), names)
        parts = self._with_code(folder, own, used, parts)
        if len(used) < _FEW:
            return parts
        if folder == (WORKSPACE,):
            return self._workspace(used, parts)
        if self._is_too_wide(folder):
            return parts
        held, kinds = self._held.get(folder), Counter(extension(name[-1]) for name in used)
        if not held:
            return {(*own, "**")} if len(parts) > _MANY else parts
        is_most = all(2 * count > held[kind] for kind, count in kinds.items())
        if "" not in kinds and len(kinds) < min(_FEW, len(parts)) and (is_most or len(parts) > _MANY):
            return {(*own, "**", f"*{kind}") for kind in kinds}
        is_all = len(used) >= held.total() and len(parts) > 1
        return {(*own, "**")} if is_all or len(parts) > _MANY else parts

    def _with_code(
        self, folder: PathParts, own: PathParts, used: list[PathParts], parts: set[PathParts]
    ) -> set[PathParts]:
        kinds = Counter(extension(name[-1]) for name in used if name[:-1] == folder)
        for kind in kinds.keys() & _CODE if folder[0] == WORKSPACE else ():
            if 2 * kinds[kind] > self._beside[folder, kind]:
                parts = _by_kind(own, kind, parts)
        return parts

    def _workspace(self, used: list[PathParts], parts: set[PathParts]) -> set[PathParts]:
        kinds = Counter(extension(name[-1]) for name in used if len(name) == 2)
        for kind in (kind for kind, count in kinds.items() if kind and count > _FEW):
            parts = _by_kind((WORKSPACE,), kind, parts)
        if len(parts) <= _TOO_MANY:
            return parts
        everywhere = {extension(name[-1]) for name in used}
        if "" not in everywhere and len(everywhere) <= _MANY:
            return {(WORKSPACE, "**", f"*{kind}") for kind in everywhere}
        return {(WORKSPACE, "**")}

    def _is_too_wide(self, folder: PathParts) -> bool:
        holds_anchor = any(anchor[: len(folder)] == folder for anchor in self._uses.anchors)
        top_depth = 3 if folder[1:2] in (("home",), ("var",)) else 2
        is_top = folder[0] == ROOT and len(folder) <= top_depth
        return holds_anchor or is_top or len(folder) == 1 or folder in _SHARED


def _by_kind(folder: PathParts, kind: str, parts: set[PathParts]) -> set[PathParts]:
    others = {part for part in parts if part[:-1] != folder or extension(part[-1]) != kind}
    return others | {(*folder, f"*{kind}")}


def _thinned(patterns: set[PathParts]) -> set[PathParts]:
    """Merge many patterns for new files or directories with the same parent into one."""
    groups: dict[tuple[PathParts, str], set[PathParts]] = defaultdict(set)
    for pattern in patterns:
        is_tree = pattern[-1] == "**"
        groups[pattern[: -2 if is_tree else -1], "**" if is_tree else extension(pattern[-1])].add(pattern)
    thinned: set[PathParts] = set()
    for (folder, kind), group in groups.items():
        is_open = len(folder) > 2 or (folder[:1] == (WORKSPACE,) and (len(folder) > 1 or kind[:1] == "."))
        if len(group) > _MANY and is_open:
            group = {(*folder, kind if kind == "**" else f"*{kind}")}
        thinned |= group
    return thinned
