"""What the observer knows of the files that a tracee uses."""

import os
import stat

from msgspec import Struct, field

FollowedLinks = tuple[tuple[bytes, bytes], ...]


class ResolvedFile(Struct, frozen=True, gc=False):
    path: bytes
    """The absolute path without symlinks, or a name like `pipe:[12]` for a file that has no path."""
    stat: os.stat_result | None
    """None if the file does not exist."""
    handle: bytes
    """A path by which the observer can open the file while the tracee is stopped."""
    named: bytes | None = None
    links: FollowedLinks = ()

    @property
    def is_file(self) -> bool:
        return self.stat is not None and stat.S_ISREG(self.stat.st_mode)

    @property
    def is_directory(self) -> bool:
        return self.stat is not None and stat.S_ISDIR(self.stat.st_mode)

    @property
    def is_device(self) -> bool:
        return self.stat is not None and stat.S_IFMT(self.stat.st_mode) in (stat.S_IFCHR, stat.S_IFBLK)

    def is_same(self, other: os.stat_result | None) -> bool:
        return self.stat is not None and other is not None and os.path.samestat(self.stat, other)


class FdReuseTracker(Struct, eq=False):
    """The fds that other threads closed or replaced while one open was in progress."""

    displaced: dict[int, dict[tuple[bytes, int], ResolvedFile]] = field(default_factory=dict)
    """For each fd, the files that it referred to, by path and `ACCESS_FLAGS`."""
    unseen: set[range] = field(default_factory=set)
    """Ranges of fds that were closed without the observer learning their files."""
