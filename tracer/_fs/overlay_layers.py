"""Reads the two layers of a copy-on-write workspace.

The lower layer is the user's own folder, which can change at any time, so it is known by one listing from
before the run. The upper layer holds what the run changed. The listing plus the upper layer is the workspace
as a copy would have it. Every path here is a path in the sandbox.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from tracewake.records._format.model import FileKind, FileState
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import tree

_MAX_REDIRECT_BYTES = 256
"""Overlayfs does not rename a directory whose path in the lower layer is longer."""


class LowerFile(Struct, gc=False):
    """A name in the user's folder, as it was before the run."""

    state: FileState
    inode: int
    ctime: int

    def matches(self, found: os.stat_result | None) -> bool:
        """Whether the file is unchanged. A directory's ctime is ignored: it changes with its entries."""
        if found is None or self.state.kind is not FileKind.DIRECTORY:
            return found is not None and found.st_ctime_ns == self.ctime and found.st_ino == self.inode
        return found.st_mode == stat.S_IFDIR | self.state.mode


class MergedTree(Struct, frozen=True):
    changed: dict[bytes, bytes | None]
    """The paths in the upper layer, each with its `OverlayLayers.origin`."""
    shown: dict[bytes, LowerFile]
    """The lower files that still show, by their path now."""
    moved: set[bytes]
    """Those of them whose directory has been renamed."""


class OverlayLayers(Struct, frozen=True):
    top: bytes
    files: dict[bytes, LowerFile]
    children: dict[bytes, list[LowerFile]]
    """The same files, by their directory."""
    lower: bytes
    upper: bytes
    """`lower` and `upper` lead through the observer's own fds, since the sandbox has no path to a layer."""
    is_privileged: bool
    """Whether the real root mounted the overlay. Only then can it rename a directory of the lower layer."""
    lower_device: int
    upper_device: int
    """The `st_dev` of each layer's files in the overlay. Directories have a third."""

    def holds(self, path: bytes) -> bool:
        return path.startswith(self.top + b"/")

    def in_lower(self, origin: bytes) -> bytes:
        return self.lower + origin[len(self.top) :]

    def has_changed_outside(self, origin: bytes) -> bool:
        """Whether this path in the user's folder now differs from the listing."""
        known, now = self.files.get(origin), lstat(self.in_lower(origin))
        return not known.matches(now) if known else now is not None

    def origin(self, path: bytes) -> bytes | None:
        """Return the lower layer's path for what is at `path`, or None if the upper layer alone decides."""
        place, source = self.top, self.top if self.holds(path) else None
        for name in path[len(self.top) + 1 :].split(b"/") if source else ():
            place += b"/" + name
            found = lstat(self._in_upper(place))
            if found and not stat.S_ISDIR(found.st_mode):
                return None
            source = self._merged_from(place, source) if found else source and source + b"/" + name
        return source

    def merged(self) -> MergedTree:
        """Apply the upper layer to the listing. This reads only the directories that the run has changed."""
        result = MergedTree({}, dict(self.files), set())
        waiting: list[tuple[bytes, bytes | None]] = [(self.top, self.top)]
        while waiting:
            folder, source = waiting.pop()
            for handle, found in tree.try_listing(self._in_upper(folder))[0]:
                path, is_folder = self.top + handle[len(self.upper) :], stat.S_ISDIR(found.st_mode)
                origin = self._merged_from(path, source) if is_folder else None
                covered = result.shown.pop(path, None)
                if (below := covered.state.path if covered else None) != origin:
                    for name, _ in self._below(below, path):
                        del result.shown[name]
                    result.shown.update(moved := dict(self._below(origin, path)))
                    result.moved.update(moved)
                if is_folder:
                    waiting.append((path, origin))
                if not stat.S_ISCHR(found.st_mode):  # A character device stands for a deleted name.
                    result.changed[path] = origin
        result.moved.intersection_update(result.shown)
        return result

    def _below(self, origin: bytes | None, path: bytes) -> Iterator[tuple[bytes, LowerFile]]:
        """Yield all that the listing has under the directory `origin`, as if that were at `path`."""
        waiting = [origin] if origin else []
        while waiting:
            for file in self.children.get(waiting.pop(), ()):
                yield path + file.state.path[len(origin or b"") :], file
                waiting.append(file.state.path)

    def can_rename(self, directory: bytes) -> bool:
        origin = self.origin(directory)
        if origin is None or not (origin in self.children or lstat(self.in_lower(origin))):
            return True
        return self.is_privileged and len(origin) - len(self.top) < _MAX_REDIRECT_BYTES

    def rebuild(self, directory: bytes) -> None:
        """Replace a directory by one with the same entries that is only in the upper layer."""
        os.mkdir(temporary := _name_beside(directory))
        waiting, rebuilt = [(directory, temporary)], []
        while waiting:
            old, new = waiting.pop()
            rebuilt.append((old, new, os.lstat(old)))
            for name in os.listdir(old):
                try:
                    os.rename(old + b"/" + name, new + b"/" + name)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    os.mkdir(new + b"/" + name)
                    waiting.append((old + b"/" + name, new + b"/" + name))
        for old, new, found in reversed(rebuilt):
            os.rmdir(old)
            os.chown(new, found.st_uid, found.st_gid)
            os.chmod(new, stat.S_IMODE(found.st_mode))
            os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
        os.rename(temporary, directory)

    def relink(self, path: bytes) -> None:
        """Copy a file up, and give it the inode number that a new hard link to it will have."""
        folder = os.lstat(parent := os.path.dirname(path))
        os.link(path, temporary := _name_beside(path), follow_symlinks=False)
        os.unlink(path)
        os.rename(temporary, path)
        os.utime(parent, ns=(folder.st_atime_ns, folder.st_mtime_ns))

    def _in_upper(self, path: bytes) -> bytes:
        return self.upper + path[len(self.top) :]

    def _merged_from(self, directory: bytes, parent: bytes | None) -> bytes | None:
        """Return the origin of a directory of the upper layer, given that of its parent."""
        if self._attribute(directory, "opaque") == b"y":
            return None
        name = self._attribute(directory, "redirect") or os.path.basename(directory)
        return self.top + name if name.startswith(b"/") else parent and parent + b"/" + name

    def _attribute(self, directory: bytes, name: str) -> bytes | None:
        with suppress(OSError):
            key = f"{'trusted' if self.is_privileged else 'user'}.overlay.{name}"
            return os.getxattr(self._in_upper(directory), key, follow_symlinks=False)
        return None


def _name_beside(path: bytes) -> bytes:
    return b"%s/.tracewake-%s" % (os.path.dirname(path), os.urandom(8).hex().encode())
