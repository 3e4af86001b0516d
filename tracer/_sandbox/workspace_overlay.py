"""Shows the workspace through overlayfs instead of copying it. The run's changes go to a tmpfs.

The result must behave as a copy does. So whatever a copy would change or leave out is settled in the upper
layer before the mount: such a file is copied there, or hidden by a whiteout.
"""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import TracewakeError
from tracewake.records._files.sqlite_state import JOURNAL, LOG
from tracewake.records._support.text import decode, printable
from tracewake.tracer._config.sandbox_settings import SandboxSettings, WorkspaceMode
from tracewake.tracer._fs.overlay_layers import LowerFile, OverlayLayers
from tracewake.tracer._ipc.messages import StartRun
from tracewake.tracer._kernel import libc, tree
from tracewake.tracer._kernel.mount_table import own_table, parse_table
from tracewake.tracer._sandbox import id_mapping, overlayfs
from tracewake.tracer._sandbox.workspace_listing import WorkspaceLister, WorkspaceListing

SMALL_NAMES = 2000
SMALL_BYTES = 32 << 20
"""A workspace within both limits is copied: that is quick, and later edits to the folder cannot reach it."""
_LOCAL_KINDS = frozenset(b"ext2 ext3 ext4 xfs btrfs f2fs zfs bcachefs tmpfs overlay".split())
"""The file systems on which every change to a file shows in its ctime at once."""
_LAYER = "/workspace-layers"


class WorkspaceOverlay:
    """Call `survey` before entering the sandbox's namespaces, and then `mount`."""

    def __init__(self, start: StartRun) -> None:
        self.layers: OverlayLayers | None = None
        """Set once the overlay is mounted."""
        self.note: str | None = None
        """Why a workspace that is not small is copied all the same."""
        self._start, self._sandbox = start, start.sandbox
        self._is_wanted = False
        self._listing = WorkspaceListing()
        self._files: dict[bytes, LowerFile] = {}
        self._mapped: int | None = None

    def survey(self) -> None:
        """List the workspace, and decide whether to try an overlay."""
        if self._sandbox.workspace_mode is WorkspaceMode.COPY:
            return
        asked, is_judged = _policy_files(self._start)
        try:
            self._listing = listing = WorkspaceLister(self._sandbox, is_judged).walk()
        except OSError as error:
            self._give_up(f"{printable(error.filename or b'')}: {error.strerror}")
            return
        is_forced = self._sandbox.workspace_mode is WorkspaceMode.OVERLAY
        if self._is_small and not is_forced:
            return
        self._complete_listing(asked)
        copied = [self._files[path].state.size for path in listing.copied]
        is_most = sum(copied) > max(listing.size, SMALL_BYTES) / 2 or len(copied) > listing.names / 2
        if obstacle := listing.obstacle or _mount_obstacle(self._sandbox):
            self._give_up(obstacle)
        elif is_most and not is_forced:
            self._give_up("most of it is hard-linked, another user's, or checked by the policy")
        else:
            self._is_wanted = True

    def map_owner(self, user: int) -> None:
        """For root: make `user` the owner of the lower layer's files. Needs the host's /proc."""
        if self._is_wanted:
            source = self._sandbox.workspace
            self._mapped = id_mapping.mapped_mounts((source,), user).get(source)
            if self._mapped is None:
                self._give_up("the kernel refuses it an idmapped mount, which needs user namespaces")

    def mount(self, old_root: str, target: str, size_option: str, user: int | None) -> bool:
        """Mount the overlay on `target`. Return False if the workspace must be copied instead."""
        if not self._is_wanted:
            return False
        try:
            with ExitStack() as undo:
                os.makedirs(_LAYER)
                libc.mount("tmpfs", _LAYER, "tmpfs", libc.MS_NOSUID | libc.MS_NODEV, f"mode=755{size_option}")
                undo.callback(libc.detach, _LAYER)
                self._fill_layers(os.fsencode(old_root) + self._sandbox.workspace, user)
                os.makedirs(target, exist_ok=True)
                overlayfs.mount(_LAYER, target, is_privileged=user is not None)
                undo.callback(libc.detach, target)
                if (layers := self._open_layers(os.fsencode(target), is_privileged=user is not None)) is None:
                    self._forget()
                    return False
                self.layers = layers
                undo.pop_all()
        except OSError as error:
            name = printable(os.fsdecode(error.filename or "").removeprefix(old_root) or "mounting it")
            self._give_up(f"{name}: {error.strerror}")
        return self.layers is not None

    def _give_up(self, reason: str) -> None:
        if self._sandbox.workspace_mode is WorkspaceMode.OVERLAY:
            raise TracewakeError(f"the workspace cannot be an overlay: {reason}; use --workspace-mode copy")
        self.note = None if self._is_small else f"the workspace is copied, which is slow, because {reason}"
        self._forget()

    def _forget(self) -> None:
        self._is_wanted, self._listing, self._files = False, WorkspaceListing(), {}

    @property
    def _is_small(self) -> bool:
        return self._listing.names <= SMALL_NAMES and self._listing.size <= SMALL_BYTES

    def _complete_listing(self, asked: list[bytes]) -> None:
        listing, top = self._listing, self._sandbox.workdir
        self._files = {file.state.path: file for files in listing.children.values() for file in files}
        # Overlayfs would copy up one name of a linked file, and leave the old content under the others.
        counts = Counter(inode for inode, _ in listing.linked)
        listing.copied.update(path for inode, path in listing.linked if counts[inode] > 1)
        # Hide the policy's paths that do not exist, so that the user cannot make one during the run.
        for path in asked:
            while path.startswith(top + b"/") and path not in self._files:
                if os.path.dirname(path) in listing.children:
                    listing.left_out.add(path)
                path = os.path.dirname(path)

    def _fill_layers(self, source: bytes, user: int | None) -> None:
        top, upper = self._sandbox.workdir, f"{_LAYER}/upper".encode()
        for name in ("lower", "upper", "work"):
            os.mkdir(f"{_LAYER}/{name}")
        if user is None:
            # Before Linux 6.6 this fails. A mount would work, but not a mkdir after an rmdir.
            os.setxattr(f"{_LAYER}/work", "user.tracewake", b"")
        else:
            os.chown(upper, user, user)
        lower = id_mapping.detached_mount(source) if self._mapped is None else self._mapped
        id_mapping.attach(lower, f"{_LAYER}/lower")
        listing, paths = self._listing, set(self._listing.copied)
        for path in (*listing.copied, *listing.left_out):
            while (path := os.path.dirname(path)) != top and path not in paths:
                paths.add(path)
        entries = []
        for path in sorted(paths):
            found = os.lstat(real := source + path[len(top) :])
            # If a directory had become a symlink, its files would be written to where that leads.
            if stat.S_ISDIR(found.st_mode) != (path in listing.children):
                raise OSError(errno.ESTALE, "it has just been replaced", real)
            entries.append((real, found))
        tree.copy(entries, source, upper, user)
        for path in listing.left_out:
            folder = os.lstat(os.path.dirname(whiteout := upper + path[len(top) :]))
            overlayfs.make_whiteout(whiteout)
            os.utime(os.path.dirname(whiteout), ns=(folder.st_atime_ns, folder.st_mtime_ns))

    def _open_layers(self, target: bytes, *, is_privileged: bool) -> OverlayLayers | None:
        """Return None if every file has been copied, so that the overlay would save nothing."""
        top, copied, children = self._sandbox.workdir, self._listing.copied, self._listing.children
        shared = (path for path in self._files if path not in copied and path not in children)
        if (sample := next(shared, None)) is None:
            return None
        lower_device = os.lstat(target + sample[len(top) :]).st_dev
        with open(os.open(target, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as new_file:
            upper_device = os.fstat(new_file.fileno()).st_dev
        lower, upper = (
            b"/proc/self/fd/%d/." % os.open(f"{_LAYER}/{it}", os.O_PATH) for it in ("lower", "upper")
        )
        return OverlayLayers(
            top, self._files, children, lower, upper, is_privileged, lower_device, upper_device
        )


def _policy_files(start: StartRun) -> tuple[list[bytes], Callable[[bytes], bool] | None]:
    """Return the paths that the policy names as results, and a test for the files whose content it judges."""
    policy = parse_policy(start.spec.policy, "the policy")
    roots = PatternRoots(decode(start.sandbox.workdir), decode(start.sandbox.home))
    rules = ArtifactRules(policy, roots)
    databases = {roots.path(name) + part.encode() for name in policy.databases for part in ("", JOURNAL, LOG)}
    if not (rules.inspected or databases):
        return [], None
    asked = [*rules.outputs, *rules.closed_folders, *databases]
    return asked, lambda path: path in databases or rules.needs_content(path)


def _mount_obstacle(sandbox: SandboxSettings) -> str | None:
    mounts = parse_table(own_table(), b"")
    mount = mounts.get(libc.mount_id(sandbox.workspace))
    if mount is None or mount.kind not in _LOCAL_KINDS:
        return "it is not on a local file system"
    inside = [it.point for it in mounts.values() if it.point.startswith(sandbox.workspace + b"/")]
    inside += (
        it for it in (*sandbox.mounts, *sandbox.project.tools) if it.startswith(sandbox.workdir + b"/")
    )
    return f"{printable(inside[0])} is a mount inside it" if inside else None
