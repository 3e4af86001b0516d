"""What the observer knows of the files that a tracee uses."""

import os
import stat
from dataclasses import dataclass, field

from msgspec import Struct

FollowedLinks = tuple[tuple[bytes, bytes], ...]


class ResolvedFile(Struct, frozen=True, gc=False):
    path: bytes
    """Absolute and free of symlinks, or like `pipe:[12]` for what has no name."""
    stat: os.stat_result | None
    """None if there is nothing there."""
    handle: bytes
    """What the observer can open to get at it, while the task is stopped."""
    named: bytes | None = None
    links: FollowedLinks = ()

    @property
    def is_file(self) -> bool:
        return self.stat is not None and stat.S_ISREG(self.stat.st_mode)

    @property
    def is_directory(self) -> bool:
        return self.stat is not None and stat.S_ISDIR(self.stat.st_mode)

    def is_same(self, other: os.stat_result | None) -> bool:
        return self.stat is not None and other is not None and os.path.samestat(self.stat, other)


@dataclass(slots=True, eq=False)
class FdReuseTracker:
    """What other threads did to descriptors while one open was in progress."""

    displaced: dict[int, dict[tuple[bytes, int], ResolvedFile]] = field(default_factory=dict)
    """For each number, the files that it stood for, by path and `ACCESS_FLAGS`."""
    unseen: set[range] = field(default_factory=set)
    """Numbers that were freed with no look at what they stood for."""
