"""--as-root in namespace mode: shows the host's system directories through overlays that are thrown away.

The sandbox's root must be able to change these files, but not to read one that only the host's root may read.
There are two ways to get that:

- If Tracewake runs as root, an idmapped mount makes the sandbox's root the owner of the host's files. A
  read-only overlay on that mount is made with the rights of `nobody`. Overlayfs reads its layers with the
  rights of whoever mounted it, so private files stay unreadable. The writable overlay lies on top of that.
- Otherwise the host's files keep their owner, whom the sandbox's root cannot override. Every directory is
  then created in the upper layer beforehand, so that files can be added to it.
"""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from tracewake.records import TracewakeError
from tracewake.tracer._config.sandbox_paths import NOBODY
from tracewake.tracer._kernel import libc, tree
from tracewake.tracer._sandbox import id_mapping, overlayfs
from tracewake.tracer._sandbox.root_user import SandboxRoot

STATE_FOLDERS = (
    *(f"/var/lib/{name}" for name in "dpkg apt ucf pam rpm dnf alternatives pacman".split()),
    "/var/lib/systemd/deb-systemd-helper-enabled",
    "/var/cache/debconf",
)
"""The package managers' databases. The rest of the host's /var is not shown."""
_REWRITTEN = ("/etc", *STATE_FOLDERS)
"""Programs replace existing files here, such as locks and /etc/shadow, so none of them may be off limits."""
_EMPTY_FOLDERS = """/home /root /mnt /media /srv /run/lock /var/backups /var/cache/apt/archives/partial
/var/lib /var/local /var/log/apt /var/mail /var/opt /var/spool""".split()
_LAYERS = "/layers"
_SAFE = libc.MS_NOSUID | libc.MS_NODEV


class WritableSystem:
    def __init__(self, root: SandboxRoot, old: str, new: str, mount_points: list[str], size: str) -> None:
        """The host's root directory is at `old`, and the sandbox's at `new`. `size` is a tmpfs option."""
        self.tops: list[str] = []
        """The paths that `add` has shown."""
        self._root, self._old, self._new = root, old, new
        self._mount_points = mount_points
        self._count = 0
        os.makedirs(_LAYERS)
        libc.mount("tmpfs", _LAYERS, "tmpfs", _SAFE, f"mode=755{size}")

    def add(self, path: str) -> None:
        """Show a system directory, without the files that an ordinary user could not read."""
        self.tops.append(path)
        try:
            self._add(path, (path + "/").startswith(tuple(f"{folder}/" for folder in _REWRITTEN)))
        except OSError as error:
            problem = f"--as-root cannot make {path} writable with overlayfs ({error.strerror})"
            raise TracewakeError(f"{problem}; use --isolation docker") from error

    def add_toolchain(self, path: str, mapped: int | None) -> bool:
        """Show one of the caller's toolchains, so that packages can be added. False if it cannot be done."""
        is_owned = mapped is not None or os.stat(self._old + path).st_uid == self._root.owner
        if not is_owned or not os.path.isdir(self._old + path) or self._has_mounts(path):
            return False
        layer = self._new_layer(path)
        if mapped is None:
            libc.mount(self._old + path, f"{layer}/lower", None, libc.MS_BIND)
        else:
            id_mapping.attach(mapped, f"{layer}/lower")
        try:
            self._mount_overlay(layer, path)
        except OSError:
            # Overlayfs takes idmapped layers only since Linux 5.19.
            libc.mount(f"{layer}/lower", self._new + path, None, libc.MS_BIND)
            libc.make_read_only(self._new + path, recursive=False)
        self.tops.append(path)
        return True

    def add_missing_files(self) -> None:
        """Create what root expects to find, including stand-ins for the host's private files."""
        for folder in _EMPTY_FOLDERS:
            os.makedirs(self._new + folder, exist_ok=True)
        os.chmod(self._new + "/root", 0o700)
        os.chmod(self._new + "/run/lock", 0o1777)
        os.symlink("/run/lock", self._new + "/var/lock")
        for name, source, rest in (
            ("shadow", "passwd", ":*:1:0:99999:7:::\n"),
            ("gshadow", "group", ":*::\n"),
        ):
            with suppress(FileNotFoundError):
                lines = Path(f"{self._new}/etc/{source}").read_text(errors="surrogateescape").splitlines()
                text = "".join(line.partition(":")[0] + rest for line in lines if ":" in line)
                self.write(f"/etc/{name}", os.fsencode(text), 0o640)
        if os.path.exists(self._old + "/etc/sudoers"):
            self.write("/etc/sudoers", b"root ALL=(ALL:ALL) ALL\n", 0o440)
        if not self._root.has_other_users and os.path.isdir(self._new + "/etc/apt/apt.conf.d"):
            self.write("/etc/apt/apt.conf.d/99tracewake", b'APT::Sandbox::User "root";\n')

    def write(self, path: str, content: bytes, mode: int = 0o644) -> None:
        file = Path(self._new + path)
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        self._give_to_root(str(file), mode)

    def take_ownership(self) -> None:
        """Give the sandbox's root the directories and files that the observer made on the root tmpfs."""
        top = os.fsencode(self._new)
        device, owner = os.stat(top).st_dev, self._root.owner
        for path in (top, *(path for path, _ in tree.walk(top, skip=lambda found: found.st_dev != device))):
            os.lchown(path, owner, owner)

    def _add(self, path: str, is_rewritten: bool) -> None:
        source, target = self._old + path, self._new + path
        found = os.lstat(source)
        if not _is_public(found):
            return
        if not stat.S_ISDIR(found.st_mode):
            self._copy(source, target, found)
        elif self._has_mounts(path):
            # An overlay does not show the mounts below its lower directory, so take each entry by itself.
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(source):
                self._add(f"{path}/{name}", is_rewritten)
        else:
            layer = self._new_layer(path)
            is_mapped = self._root.owner != 0 and self._mount_public_view(source, layer)
            if not is_mapped:
                libc.mount(source, f"{layer}/lower", None, libc.MS_BIND)
            if is_rewritten or not is_mapped:
                self._prepare(source, f"{layer}/upper", is_rewritten, is_mapped)
            self._mount_overlay(layer, path)

    def _has_mounts(self, path: str) -> bool:
        return any(point.startswith(path + "/") for point in self._mount_points)

    def _new_layer(self, path: str) -> str:
        self._count += 1
        layer = f"{_LAYERS}/{self._count}"
        for name in ("mapped", "empty", "lower", "upper", "work"):
            os.makedirs(f"{layer}/{name}")
        self._give_to_root(f"{layer}/upper", os.stat(self._old + path).st_mode)
        return layer

    def _mount_public_view(self, source: str, layer: str) -> bool:
        """Mount `source` as root's, but readable only where `nobody` may read. False if the kernel cannot."""
        if libc.is_on_overlayfs(source):
            return False  # The kernel stacks only two overlays, and the writable one is still to come.
        try:
            mapped = id_mapping.mapped_mount(os.fsencode(source), self._root.namespace)
            id_mapping.attach(mapped, f"{layer}/mapped")
            # A file-system UID other than 0 drops the capabilities over files, and keeps the one to mount.
            libc.syscall("setfsuid", NOBODY)
            try:
                options = f"lowerdir={layer}/mapped:{layer}/empty"
                libc.mount("overlay", f"{layer}/lower", "overlay", libc.MS_RDONLY, options)
            finally:
                libc.syscall("setfsuid", 0)
        except OSError:
            return False
        return True

    def _mount_overlay(self, layer: str, path: str) -> None:
        os.makedirs(self._new + path, exist_ok=True)
        overlayfs.mount(layer, self._new + path, is_privileged=self._root.owner != 0)

    def _prepare(self, source: str, upper: str, is_rewritten: bool, is_mapped: bool) -> None:
        """Fill the upper layer: hide private files, and copy what the sandbox's root could not change."""
        # An ordinary user's observer cannot read private files either, and so can save a stat of each file.
        checks_files = is_rewritten or self._root.owner != 0
        folders = [""]
        while folders:
            folder = folders.pop()
            with os.scandir(source + folder) as entries:
                for entry in entries:
                    if not (checks_files or entry.is_dir(follow_symlinks=False)):
                        continue
                    found, name = entry.stat(follow_symlinks=False), f"{folder}/{entry.name}"
                    if not _is_public(found):
                        overlayfs.make_whiteout(upper + name)
                    elif stat.S_ISDIR(found.st_mode):
                        os.mkdir(upper + name)
                        self._give_to_root(upper + name, found.st_mode)
                        folders.append(name)
                    elif is_rewritten and not is_mapped:
                        self._copy(entry.path, upper + name, found)

    def _copy(self, source: str, target: str, found: os.stat_result) -> None:
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(source), target)
            os.lchown(target, self._root.owner, self._root.owner)
        elif stat.S_ISREG(found.st_mode):
            shutil.copyfile(source, target)
            self._give_to_root(target, found.st_mode)
            os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _give_to_root(self, path: str, mode: int) -> None:
        if self._root.owner:
            os.chown(path, self._root.owner, self._root.owner)
        os.chmod(path, stat.S_IMODE(mode))


def _is_public(found: os.stat_result) -> bool:
    needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else 0)
    return found.st_mode & needed == needed
