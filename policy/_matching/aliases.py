"""The other names that symlinks gave a file when the run began."""

from collections.abc import Iterable, Iterator

from tracewake.records._support.text import encode


class PathAliases:
    def __init__(self, links: Iterable[tuple[str, str]]) -> None:
        """Each pair is a symlink, and the real path that it leads to."""
        self._names: dict[bytes, list[bytes]] = {}
        for link, target in links:
            self._names.setdefault(encode(target), []).append(encode(link))

    def of(self, path: bytes) -> Iterator[bytes]:
        above = path if self._names else b""
        while above:
            yield from (link + path[len(above) :] for link in self._names.get(above, ()))
            above = above.rpartition(b"/")[0]
