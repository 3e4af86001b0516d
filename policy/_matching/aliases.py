"""Maps a real path to its other names, through the symlinks that existed when the run began."""

from collections.abc import Iterable, Iterator

from tracewake.records._support.text import encode


class PathAliases:
    def __init__(self, links: Iterable[tuple[str, str]]) -> None:
        """`links` holds pairs of a symlink's path and its resolved target."""
        self._names: dict[bytes, list[bytes]] = {}
        for link, target in links:
            self._names.setdefault(encode(target), []).append(encode(link))

    def of(self, path: bytes) -> Iterator[bytes]:
        above = path if self._names else b""
        while above:
            yield from (link + path[len(above) :] for link in self._names.get(above, ()))
            above = above.rpartition(b"/")[0]
