"""Path patterns: `*`, `?` and `[a-z]` within one name, `**` for any number of names.

In a list, `!PATTERN` takes paths back out, and a later pattern can put them in again.

All the patterns of a list share one tree, so the cost of a match follows the depth of the path
and not the number of patterns, and no pattern can make it exponential.
"""

import fnmatch
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from itertools import takewhile

from msgspec import Struct, field

from tracewake.records import TracewakeError
from tracewake.records._support.text import decode, encode

EXCEPT = "!"
_CACHED_FOLDERS = 1 << 12
_CACHED_STATES = 1 << 10
MAX_PATTERN_LENGTH = 4096
_MAX_ANY_DEPTHS = 32
_MAX_IN_ALL = {"names between slashes": 200_000, "of * and ? within names": 20_000, "of [": 2_000}
_WILDCARD = re.compile(r"[*?[]")
_WILDCARD_PART = re.compile(r"[*?]|\[!?+\]?+[^\]]*\]")
_FEW_WILD_NAMES = 8


class PatternError(TracewakeError, ValueError):
    """The patterns exceed a size limit, beyond which matching could be slow."""


def check_pattern_limits(patterns: Iterable[str]) -> None:
    counts = [0, 0, 0]
    for pattern in patterns:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise PatternError(f"a pattern is longer than the limit of {MAX_PATTERN_LENGTH} characters")
        if (any_depths := pattern.count("**")) > _MAX_ANY_DEPTHS:
            raise PatternError(f"the pattern {pattern!r:.60} is past the limit of {_MAX_ANY_DEPTHS} of **")
        counts[0] += pattern.count("/") + 1
        counts[1] += pattern.count("*") - 2 * any_depths + pattern.count("?")
        counts[2] += pattern.count("[")
    for count, (what, limit) in zip(counts, _MAX_IN_ALL.items(), strict=True):
        if count > limit:
            raise PatternError(f"the patterns are past the limit of {limit:,} {what}")


class PatternRoots(Struct, frozen=True):
    """The directories that relative patterns and `~` refer to in one run."""

    workspace: str
    home: str

    def split(self, pattern: str) -> tuple[list[str], list[str]]:
        """Return the path components of the pattern's base directory, and those of the pattern itself."""
        if pattern == "~" or pattern.startswith("~/"):
            base, pattern = self.home, pattern[1:] or "."
        else:
            base = "/" if pattern.startswith("/") else self.workspace
        return _names(base), _names(pattern)

    def path(self, name: str) -> bytes:
        """Return the absolute path for a name, treating any wildcard in it as plain text."""
        base, own = self.split(name)
        return encode("/" + "/".join(base + own))

    def stem(self, pattern: str) -> bytes:
        """Return the absolute path made of the pattern's components before the first one with a wildcard."""
        base, own = self.split(pattern)
        return encode("/" + "/".join([*base, *takewhile(lambda name: not _WILDCARD.search(name), own)]))


def canonical(path: bytes) -> bytes:
    """Normalize a path to Unicode NFC, so that composed and decomposed accents compare equal."""
    return path if path.isascii() else encode(unicodedata.normalize("NFC", decode(path)))


def is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def is_in_any(path: bytes, folders: Iterable[bytes]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def literal(path: str) -> str:
    """Escape a path, giving a pattern that matches only that path."""
    text = re.sub(r"[*?[{\\]", r"[\g<0>]", path)
    return f"./{text}" if text.startswith(EXCEPT) else text


def _names(path: str) -> list[str]:
    return [name for name in unicodedata.normalize("NFC", path).split("/") if name not in ("", ".")]


class _WildNames:
    """An index of many wildcard components, to avoid trying every one against a file name.

    Each is indexed by its rarest literal substring, which any matching name must contain.
    """

    def __init__(self, wild: dict[str, tuple[re.Pattern[str], "_PatternNode"]]) -> None:
        substrings = {name: _WILDCARD_PART.split(name) for name in wild}
        uses = Counter(text for split in substrings.values() for text in set(split))
        self._by_substring: dict[str, list[tuple[re.Pattern[str], _PatternNode]]] = {}
        for name, split in substrings.items():
            rarest = min(filter(None, split), key=lambda text: (uses[text], -len(text)), default="")
            self._by_substring.setdefault(rarest, []).append(wild[name])
        self._lengths = set(map(len, self._by_substring))

    def candidates(self, name: str) -> list[tuple[re.Pattern[str], "_PatternNode"]]:
        substrings = {name[at : at + size] for size in self._lengths for at in range(len(name) - size + 1)}
        return [pair for text in substrings for pair in self._by_substring.get(text, ())]


class _PatternNode(Struct, eq=False):
    exact: dict[str, "_PatternNode"] = field(default_factory=dict)
    wild: dict[str, tuple[re.Pattern[str], "_PatternNode"]] = field(default_factory=dict)
    any_depth: "_PatternNode | None" = None
    repeats: bool = False
    patterns: list[tuple[int, str]] = field(default_factory=list)
    """The list position and text of each pattern that ends at this node."""
    last_exception: tuple[int, str] = (-1, "")
    index: _WildNames | None = None

    def indexed(self) -> _WildNames:
        self.index = self.index or _WildNames(self.wild)
        return self.index

    def child(self, name: str) -> "_PatternNode":
        if name == "**":
            if not self.repeats:
                self.any_depth = self.any_depth or _PatternNode(repeats=True)
            return self.any_depth or self
        # A name with brackets, like a web framework's `[id].js`, also matches itself.
        node = self.exact.setdefault(name, _PatternNode())
        if name not in self.wild and _WILDCARD.search(name):
            self.wild[name] = re.compile(fnmatch.translate(name)), node
        return node


class _MatchState(Struct):
    """The nodes of the pattern tree that are still active after some components of a path."""

    nodes: frozenset[_PatternNode]
    wild: list[tuple[re.Pattern[str], _PatternNode]]
    indexes: list[_WildNames]
    decided: str | None
    is_final: bool
    """True if no further component changes the state, as under `/usr/**`."""
    otherwise: "_MatchState | None" = None
    """The cached next state for a component that only `**` matches."""


class PathPatterns:
    def __init__(
        self, patterns: Iterable[str], roots: PatternRoots, *, names_cover_below: bool = False
    ) -> None:
        """With `names_cover_below`, a pattern without wildcards also matches everything under it."""
        self._root = _PatternNode()
        for position, entry in enumerate(patterns):
            pattern = entry.removeprefix(EXCEPT)
            base, own = roots.split(pattern)
            node = self._root
            for name in base:
                node = node.exact.setdefault(name, _PatternNode())
            is_tree = pattern.endswith("/") or (names_cover_below and not _WILDCARD.search(pattern))
            for name in [*own, "**"] if is_tree else own:
                node = node.child(name)
            node.patterns.append((position, entry))
            if entry.startswith(EXCEPT):
                node.last_exception = position, entry
        self._states: dict[frozenset[_PatternNode], _MatchState] = {}
        self._folders: dict[bytes, _MatchState] = {}
        self._top = self._state([self._root])

    def match(self, path: bytes) -> str | None:
        """The first pattern that covers this absolute path."""
        entry = self.deciding(path)
        return None if entry is None or entry.startswith(EXCEPT) else entry

    def deciding(self, path: bytes) -> str | None:
        """Like `match`, but return the `!` pattern if one excludes the path."""
        if not path.startswith(b"/"):
            return None
        folder, _, name = path.rpartition(b"/")
        if (state := self._folders.get(folder)) is None:
            if len(self._folders) >= _CACHED_FOLDERS:
                self._folders.clear()
            state = self._folders[folder] = reduce(self._step, folder.split(b"/"), self._top)
        return state.decided if state.is_final else self._step(state, name).decided

    def entries(self, path: bytes, most: int) -> list[tuple[int, str]]:
        """Return the position and text of the first `most` matching patterns, `!` patterns included."""
        state = reduce(self._step, path.split(b"/"), self._top)
        return sorted(entry for node in state.nodes for entry in node.patterns[:most])[:most]

    def active_nodes(self, path: bytes) -> frozenset[object]:
        """Return the nodes still active after `path`: none if no pattern can match it or a path under it."""
        return reduce(self._step, path.split(b"/"), self._top).nodes

    def matches_last_name(self, path: bytes) -> bool:
        """Whether a pattern matches the last component of `path` with something other than `**`."""
        return any(not node.repeats for node in reduce(self._step, path.split(b"/"), self._top).nodes)

    def is_above(self, path: bytes) -> bool:
        """Whether some pattern starts with exactly this directory."""
        node: _PatternNode | None = self._root
        for name in _names(decode(path)):
            node = node.exact.get(name) if node else None
        return node is not None

    def _step(self, state: _MatchState, raw: bytes) -> _MatchState:
        if state.is_final or raw in (b"", b"."):
            return state
        name, children = decode(canonical(raw)), []
        for node in state.nodes:
            if name in node.exact:
                children.append(node.exact[name])
        for wild, child in state.wild:
            if wild.match(name):
                children.append(child)
        for index in state.indexes:
            children += [child for wild, child in index.candidates(name) if wild.match(name)]
        if children or state.otherwise is None:
            after = self._state([*children, *(node for node in state.nodes if node.repeats)])
            if children:
                return after
            state.otherwise = after
        return state.otherwise

    def _state(self, reached: list[_PatternNode]) -> _MatchState:
        nodes = frozenset((*reached, *(node.any_depth for node in reached if node.any_depth)))
        if (state := self._states.get(nodes)) is None:
            if len(self._states) >= _CACHED_STATES:
                self._states.clear()
            many = [node for node in nodes if len(node.wild) > _FEW_WILD_NAMES]
            wild = [pair for node in nodes.difference(many) for pair in node.wild.values()]
            is_final = all(node.repeats and not node.exact for node in nodes)
            state = _MatchState(nodes, wild, [node.indexed() for node in many], _decided(nodes), is_final)
            self._states[nodes] = state
        return state


def _decided(nodes: frozenset[_PatternNode]) -> str | None:
    """Return the first matching pattern after the last matching `!` pattern, or else that `!` pattern."""
    position, exception = max((node.last_exception for node in nodes), default=(-1, ""))
    later = (
        node.patterns[at]
        for node in nodes
        if (at := bisect_left(node.patterns, (position + 1, ""))) < len(node.patterns)
    )
    return min(later, default=(0, exception))[1] or None
