"""Shows the workspace through overlayfs instead of copying it. The run's changes go to a tmpfs.

The result must behave as a copy does. So whatever a copy would change or leave out is settled in the upper
layer before the mount: such a file is copied there, or hidden by a whiteout.
"""

import os
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import TracewakeError
from tracewake.records._files.sqlite_state import JOURNAL, LOG
from tracewake.records._support.text import decode, printable
from tracewake.tracer._config.sandbox_settings import SandboxSettings, WorkspaceMode
from tracewake.tracer._fs.overlay_layers import LowerFile, OverlayLayers
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import unread_state
from tracewake.tracer._ipc.messages import StartRun
from tracewake.tracer._ipc.tree_transfer import MAX_NAMES
from tracewake.tracer._kernel import libc, tree
from tracewake.tracer._kernel.mount_table import own_table, parse_table
from tracewake.tracer._sandbox import id_mapping, overlayfs

SMALL_NAMES = 2000
SMALL_BYTES = 32 << 20
"""A workspace within both limits is copied: that is quick, and later edits to the folder cannot reach it."""
_LOCAL_KINDS = frozenset(b"ext2 ext3 ext4 xfs btrfs f2fs zfs bcachefs tmpfs overlay".split())
"""The file systems on which every change to a file shows in its ctime at once."""
_TICK_NANOSECONDS = 10_000_000
"""A ctime is only this exact, so it would not show a second change to a file that has just been changed."""
_SET_ID = stat.S_ISUID | stat.S_ISGID
_OPEN_TO_ALL = stat.S_IROTH | stat.S_IXOTH
_LAYER = "/workspace-layers"


class _UnsuitableError(Exception):
    """An overlay cannot stand in for a copy. The message says why."""


class WorkspaceOverlay:
    """Call `survey` outside the sandbox's namespaces, where files have their real owners. Then `mount`."""

    def __init__(self, start: StartRun) -> None:
        self.layers: OverlayLayers | None = None
        """Set once the overlay is mounted."""
        self.note: str | None = None
        """Why a workspace that is not small is copied all the same."""
        self._start, self._sandbox = start, start.sandbox
        self._is_wanted = False
        self._is_small = True
        self._files: dict[bytes, LowerFile] = {}
        self._children: dict[bytes, list[LowerFile]] = {}
        self._folders: dict[bytes, os.stat_result] = {}
        self._copied: dict[bytes, os.stat_result] = {}
        self._whiteouts: set[bytes] = set()
        self._mapped: int | None = None

    def survey(self) -> None:
        """List the workspace, and decide whether to try an overlay."""
        if self._sandbox.workspace_mode is WorkspaceMode.COPY:
            return
        try:
            total = self._list()
            copied = sum(found.st_size for found in self._copied.values() if stat.S_ISREG(found.st_mode))
            is_most = copied > total / 2 or len(self._copied) > len(self._files) / 2
            if self._sandbox.workspace_mode is WorkspaceMode.AUTO and (self._is_small or is_most):
                raise _UnsuitableError("most of it is hard-linked, another user's, or checked by the policy")
            _check_mounts(self._sandbox)
            self._is_wanted = True
        except _UnsuitableError as error:
            self._give_up(str(error))
        except OSError as error:
            self._give_up(f"{printable(error.filename or b'')}: {error.strerror}")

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
        self._is_wanted, self._files, self._children = False, {}, {}

    def _list(self) -> int:
        """Walk the workspace once, and return the bytes in its files."""
        source, top = self._sandbox.workspace, self._sandbox.workdir
        outermost, recent = os.lstat(source), time.time_ns() - _TICK_NANOSECONDS
        uid, gid = (os.geteuid(), os.getegid()) if os.geteuid() else (outermost.st_uid, outermost.st_gid)
        hidden = {
            it.st_ino for it in map(lstat, self._sandbox.hidden) if it and it.st_dev == outermost.st_dev
        }
        asked, is_judged = _policy_files(self._start)
        linked: dict[int, dict[bytes, os.stat_result]] = {}
        files, total, waiting = self._files, 0, [(source, outermost)]
        while waiting:
            folder, outer = waiting.pop()
            _check_folder(folder, outer, outermost, is_owned=(outer.st_uid, outer.st_gid) == (uid, gid))
            self._folders[top + folder[len(source) :]] = outer
            children = self._children[top + folder[len(source) :]] = []
            for real, found in tree.listing(folder):
                path, mode = top + real[len(source) :], found.st_mode
                if stat.S_ISREG(mode):
                    total += found.st_size
                    if found.st_nlink > 1:
                        linked.setdefault(found.st_ino, {})[path] = found
                    if found.st_ctime_ns > recent or (is_judged and is_judged(path)):
                        self._copied[path] = found
                elif stat.S_ISDIR(mode) and found.st_ino not in hidden:
                    waiting.append((real, found))
                elif not (stat.S_ISLNK(mode) or stat.S_ISFIFO(mode)):
                    self._whiteouts.add(path)
                    continue
                if mode & _SET_ID or found.st_uid != uid or found.st_gid != gid:
                    self._copied[path] = found
                state = unread_state(path, found, original=real)
                children.append(file := LowerFile(state, found.st_ino, found.st_ctime_ns))
                files[path] = file
            self._is_small = len(files) <= SMALL_NAMES and total <= SMALL_BYTES
            if len(files) > MAX_NAMES:
                raise _UnsuitableError(f"it has over {MAX_NAMES:,} files")
        # Overlayfs would copy up one name of such a file, and leave the old content under the others.
        for names in linked.values():
            self._copied |= names if len(names) > 1 else {}
        self._reserve(asked)
        return total

    def _reserve(self, paths: list[bytes]) -> None:
        """Hide the policy's paths that do not exist, so that the user cannot make one during the run."""
        top = self._sandbox.workdir
        for path in paths:
            while path.startswith(top + b"/") and path not in self._files:
                if os.path.dirname(path) in self._children:
                    self._whiteouts.add(path)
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
        entries = dict(self._copied)
        for path in (*self._copied, *self._whiteouts):
            while (path := os.path.dirname(path)) != top and path not in entries:
                entries[path] = self._folders[path]
        tree.copy([(source + it[len(top) :], entries[it]) for it in sorted(entries)], source, upper, user)
        for path in self._whiteouts:
            folder = os.lstat(os.path.dirname(whiteout := upper + path[len(top) :]))
            overlayfs.make_whiteout(whiteout)
            os.utime(os.path.dirname(whiteout), ns=(folder.st_atime_ns, folder.st_mtime_ns))

    def _open_layers(self, target: bytes, *, is_privileged: bool) -> OverlayLayers | None:
        """Return None if every file has been copied, so that the overlay would save nothing."""
        top = self._sandbox.workdir
        shared = (path for path in self._files if path not in self._copied and path not in self._children)
        if (sample := next(shared, None)) is None:
            return None
        lower_device = os.lstat(target + sample[len(top) :]).st_dev
        with open(os.open(target, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as new_file:
            upper_device = os.fstat(new_file.fileno()).st_dev
        lower, upper = (
            b"/proc/self/fd/%d/." % os.open(f"{_LAYER}/{it}", os.O_PATH) for it in ("lower", "upper")
        )
        return OverlayLayers(
            top, self._files, self._children, lower, upper, is_privileged, lower_device, upper_device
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


def _check_folder(path: bytes, found: os.stat_result, top: os.stat_result, *, is_owned: bool) -> None:
    if found.st_dev != top.st_dev:
        raise _UnsuitableError(f"{printable(path)} is on another file system")
    if not is_owned and found.st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL:
        raise _UnsuitableError(f"{printable(path)} is a private folder of another user or group")
    with suppress(OSError):
        if any(name.startswith("system.posix_acl") for name in os.listxattr(path)):
            raise _UnsuitableError(f"{printable(path)} has an access control list")


def _check_mounts(sandbox: SandboxSettings) -> None:
    mounts = parse_table(own_table(), b"")
    mount = mounts.get(libc.mount_id(sandbox.workspace))
    if mount is None or mount.kind not in _LOCAL_KINDS:
        raise _UnsuitableError("it is not on a local file system")
    inside = [it.point for it in mounts.values() if it.point.startswith(sandbox.workspace + b"/")]
    inside += (
        it for it in (*sandbox.mounts, *sandbox.project.tools) if it.startswith(sandbox.workdir + b"/")
    )
    if inside:
        raise _UnsuitableError(f"{printable(inside[0])} is a mount inside it")
