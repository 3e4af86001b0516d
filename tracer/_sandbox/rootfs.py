"""Builds the sandbox's file system and makes it the root."""

import errno
import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records import TracewakeError
from tracewake.tracer._config.sandbox_paths import (
    HOME,
    HOSTNAME,
    NOBODY,
    OBSERVER_FOLDER,
    USER_NAME,
    VAR_TMP,
)
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._ipc.messages import StartRun
from tracewake.tracer._kernel import libc
from tracewake.tracer._kernel.mount_table import own_table, parse_table
from tracewake.tracer._sandbox import id_mapping, workspace_copy
from tracewake.tracer._sandbox.root_user import SandboxRoot
from tracewake.tracer._sandbox.workspace_overlay import WorkspaceOverlay
from tracewake.tracer._sandbox.writable_system import STATE_FOLDERS, WritableSystem

# While the sandbox is built, the host's root is mounted at _OLD and the sandbox's at _NEW.
_OLD, _NEW = "/old", "/new"
_SAFE = libc.MS_NOSUID | libc.MS_NODEV
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_SYMLINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/run": "/run",
}
_NIX = "/nix"
"""It stays read-only for root, as its store is on the host."""
_MAX_SIBLINGS = 1000
"""If an alias of the workspace has more siblings, it becomes an empty directory and not a symlink."""


def build(
    start: StartRun,
    user: int | None,
    mapped: dict[bytes, int],
    root: SandboxRoot | None,
    overlay: WorkspaceOverlay,
) -> None:
    """Mount everything and pivot into it. `mapped` has the idmapped mounts of the project's tools."""
    sandbox, disk_bytes = start.sandbox, start.spec.limits.disk_bytes
    workdir = os.fsdecode(sandbox.workdir)
    size_option = f",size={disk_bytes}" if disk_bytes else ""
    umask = os.umask(0o022)
    settings = _settings(start.spec.network)
    points = [os.fsdecode(mount.point) for mount in parse_table(own_table(), b"").values()] if root else []
    _move_old_root()
    _tmpfs("", f"mode=755{size_option if root else ''}")
    system = WritableSystem(root, _OLD, _NEW, points, size_option) if root else None
    _mount_kernel_directories()
    _mount_system(settings, system)
    _tmpfs("/dev/shm", f"mode=1777{size_option}")
    _tmpfs(HOME, f"mode=1777{size_option}")
    for path in dict.fromkeys((VAR_TMP, *map(os.fsdecode, sandbox.scratch))):
        _tmpfs(path, f"mode=1777{size_option}")
    covers = _make_mount_point(workdir, is_writable=system is not None)
    source = os.fsdecode(sandbox.workspace)
    hidden = [os.fsdecode(path) for path in sandbox.hidden]
    if not overlay.mount(_OLD, _NEW + workdir, size_option, user):
        _tmpfs(workdir, f"mode=755{size_option}" + (f",uid={user},gid={user}" if user else ""))
        if not sandbox.mode.copies_files:
            workspace_copy.fill(_OLD, source, _NEW + workdir, hidden, user)
    for checkout in sandbox.project.checkouts:
        workspace_copy.add_repository(_OLD, checkout, _NEW, user)
    mounts = sorted({*sandbox.mounts, *sandbox.project.tools})
    tops = tuple(path + b"/" for path, _ in sandbox.workspace_paths)
    inner = [path for path in mounts if (path + b"/").startswith(tops)]
    _mount_extras([path for path in mounts if path not in inner], mapped, sandbox, system)
    copied = tuple(f"{top}/" for top in system.tops) if system else ()
    is_visible = partial(_is_visible, copied, workdir)
    for path in (*hidden, *map(os.fsdecode, sandbox.project.masked)):
        if is_visible(path):
            _hide(path)
    for name, content in sandbox.project.replaced:
        if is_visible(path := os.fsdecode(name)):
            _replace_file(path, content)
    for name, target in sandbox.workspace_paths:
        if is_visible(path := os.fsdecode(name)):
            # A symlink would need the parent directory to be mounted again, read-only.
            covers += _redirect(path, None if path.startswith(copied) else target, workdir)
    _mount_extras(inner, mapped, sandbox, None)
    for path in filter(is_visible, hidden if inner else ()):
        _hide(path)
    _add_files_and_links(sandbox)
    if user is not None:
        _chown_temporary_parents(sandbox, user)
    for path in map(os.fsdecode, sandbox.copies):
        _tmpfs(path, f"mode=755{size_option}")
    _make_inaccessible(OBSERVER_FOLDER)
    if system:
        system.take_ownership()
    for path in (*covers, "/dev", *(() if system else ("",))):
        libc.make_read_only(_NEW + path, recursive=False)
    os.chdir(_NEW)
    libc.syscall("pivot_root", b".", b".")
    libc.detach(".")
    os.chdir("/")
    os.umask(umask)


def _move_old_root() -> None:
    libc.mount("none", "/", None, libc.MS_REC | libc.MS_PRIVATE)
    libc.mount("tmpfs", "/tmp", "tmpfs", _SAFE)
    os.mkdir("/tmp" + _OLD)
    libc.syscall("pivot_root", b"/tmp", os.fsencode("/tmp" + _OLD))
    os.chdir("/")


def _settings(network: bool) -> dict[str, bytes]:
    """Return the contents of the files in /etc that differ in the sandbox. Call it outside the sandbox."""
    # Without the last entry, looking up the host name would send a DNS query, which is a violation.
    hosts = f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {HOSTNAME}\n"
    settings = {"hosts": hosts.encode(), "hostname": f"{HOSTNAME}\n".encode()}
    # /etc/resolv.conf is often a symlink into /run, which the sandbox does not have.
    for name in ("hosts", "resolv.conf") if network else ():
        with suppress(OSError):
            settings[name] = settings.get(name, b"") + Path("/etc", name).read_bytes()
    return settings


def _mount_system(settings: dict[str, bytes], system: WritableSystem | None) -> None:
    for directory in SYSTEM_FOLDERS:
        if os.path.islink(_OLD + directory):
            os.symlink(os.readlink(_OLD + directory), _NEW + directory)
        elif os.path.isdir(_OLD + directory) and system and directory != _NIX:
            system.add(directory)
        elif os.path.isdir(_OLD + directory):
            _bind(_OLD + directory, directory)
    if system:
        for directory in STATE_FOLDERS:
            if os.path.isdir(_OLD + directory) and not os.path.islink(_OLD + directory):
                system.add(directory)
        system.add_missing_files()
        for name, content in settings.items():
            system.write(f"/etc/{name}", content)
        return
    for name, content in settings.items():
        _replace_setting(name, content)
    # Java, ssh and tmux take the home and the shell from /etc/passwd, not from the environment.
    _replace_account("passwd", f"{USER_NAME}:x:{NOBODY}:{NOBODY}:{USER_NAME}:{HOME}:/bin/sh")
    _replace_account("group", f"nogroup:x:{NOBODY}:", keep_existing=True)


def _replace_account(name: str, entry: str, *, keep_existing: bool = False) -> None:
    with suppress(FileNotFoundError):
        lines = os.fsdecode(Path(f"{_NEW}/etc/{name}").read_bytes()).splitlines()
        others = [line for line in lines if line.split(":")[2:3] != [str(NOBODY)]]
        if others == lines or not keep_existing:
            _replace_setting(name, os.fsencode("\n".join([*others, entry, ""])))


def _replace_setting(name: str, content: bytes) -> None:
    if os.path.isfile(_NEW + (path := f"/etc/{name}")) or os.path.islink(_NEW + path):
        _replace_file(path, content)


def _replace_file(path: str, content: bytes) -> None:
    source = Path("/replacements" + path)
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_bytes(content)
    # Unlike mount, move_mount covers a symlink itself and not its target.
    id_mapping.attach(id_mapping.detached_mount(bytes(source)), _NEW + path)
    libc.make_read_only(_NEW + path, recursive=False)


def _make_mount_point(workdir: str, *, is_writable: bool) -> list[str]:
    """Prepare for a mount at `workdir`. Returns new mount points, which the caller must make read-only."""
    parent = workdir
    while not os.path.lexists(_NEW + parent):
        parent = os.path.dirname(parent)
    if os.path.realpath(_NEW + parent) != (_NEW + parent).rstrip("/") or not os.path.isdir(_NEW + parent):
        raise TracewakeError(
            f"--workdir cannot be {workdir}: {parent} is a file, or passes through a symlink"
        )
    if parent == workdir or is_writable or not os.statvfs(_NEW + parent).f_flag & os.ST_RDONLY:
        return []
    _remount_without(parent, "")
    return [parent]


def _mount_kernel_directories() -> None:
    _tmpfs("/dev", "mode=755")
    for directory in ("/proc", "/sys", "/run", "/var", "/dev/pts"):
        os.mkdir(_NEW + directory)
    libc.mount("proc", _NEW + "/proc", "proc", _SAFE | libc.MS_NOEXEC)
    with suppress(PermissionError):  # Refused if an outer container masks a part of /sys.
        libc.mount("sysfs", _NEW + "/sys", "sysfs", _SAFE | libc.MS_NOEXEC | libc.MS_RDONLY)
    for device in _DEVICES:
        _bind(f"{_OLD}/dev/{device}", f"/dev/{device}")
    libc.mount("devpts", _NEW + "/dev/pts", "devpts", libc.MS_NOSUID, "newinstance,ptmxmode=666,mode=620")
    for path, text in _SYMLINKS.items():
        os.symlink(text, _NEW + path)


def _mount_extras(
    paths: list[bytes], mapped: dict[bytes, int], sandbox: SandboxSettings, system: WritableSystem | None
) -> None:
    for name in paths:
        path, is_toolchain = os.fsdecode(name), name not in sandbox.mounts
        try:
            if not (system and is_toolchain and system.add_toolchain(path, mapped.get(name))):
                _bind(_OLD + path, path, mapped.get(name))
        except OSError as error:
            raise TracewakeError(f"cannot mount {path} in the sandbox: {error.strerror}") from error


def _is_visible(copied: tuple[str, ...], workdir: str, path: str) -> bool:
    """Whether the sandbox shows this host path. Under the `copied` prefixes, files have other inodes."""
    if f"{path}/".startswith(copied) and not f"{path}/".startswith(f"{workdir}/"):
        return os.path.exists(_NEW + path)
    try:
        return os.path.samefile(_NEW + path, _OLD + path)
    except OSError:
        return False


def _hide(path: str) -> None:
    if os.path.isdir(_NEW + path):
        _make_inaccessible(path)
    else:
        _bind(f"{_OLD}/dev/null", path)


def _redirect(path: str, target: bytes | None, workdir: str) -> list[str]:
    """Redirect a mounted path of the original workspace to `target`, its copy, or with None, hide it.

    Returns the new mount points, which the caller must make read-only.
    """
    if os.path.realpath(_NEW + path) != _NEW + path:
        return []
    if workdir.startswith(f"{path}/"):
        raise TracewakeError(f"--workdir cannot be {workdir}, which is inside the original workspace {path}")
    parent = os.path.dirname(path)
    if target and parent == "/":
        libc.detach(_NEW + path)
        os.rmdir(_NEW + path)
        os.symlink(target, _NEW + path)
        return []
    can_remount = not workdir.startswith(f"{parent}/") and os.access(_NEW + parent, os.R_OK)
    if target and can_remount and len(os.listdir(_NEW + parent)) <= _MAX_SIBLINGS:
        _remount_without(parent, os.path.basename(path))
        os.symlink(target, _NEW + path)
        return [parent]
    if not os.path.isdir(_NEW + path):
        _hide(path)
        return []
    _tmpfs(path, "mode=755")
    return [path]


def _remount_without(directory: str, left_out: str) -> None:
    """Rebuild a directory on a tmpfs without one entry, so that a symlink can take that entry's place."""
    os.chdir(_NEW + directory)
    found = os.stat(".")
    _tmpfs(directory, f"mode={stat.S_IMODE(found.st_mode):o}")
    with suppress(OSError):  # A user namespace maps only one uid.
        os.chown(_NEW + directory, found.st_uid, found.st_gid)
    for name in set(os.listdir(".")) - {left_out}:
        with suppress(FileNotFoundError, PermissionError):
            if os.path.islink(name):
                os.symlink(os.readlink(name), f"{_NEW}{directory}/{name}")
            else:
                _bind(name, f"{directory}/{name}")
    os.chdir("/")


def _add_files_and_links(sandbox: SandboxSettings) -> None:
    for path, content in sandbox.project.files:
        file = Path(_NEW + os.fsdecode(path))
        with suppress(OSError):  # A read-only mount may cover the path.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    for alias, real in (*sandbox.aliases, *sandbox.project.links):
        with suppress(OSError):  # The link exists already if it is in a mounted directory.
            os.makedirs(os.path.dirname(_NEW + os.fsdecode(alias)), exist_ok=True)
            os.symlink(real, os.fsencode(_NEW) + alias)


def _chown_temporary_parents(sandbox: SandboxSettings, user: int) -> None:
    """Chown the parents of links and tools in /tmp and /var/tmp: Cargo and tests create files there."""
    links = (path for path, _ in sandbox.project.links)
    for path in map(os.fsdecode, (*links, *sandbox.project.tools, sandbox.workdir)):
        while (path := os.path.dirname(path)).startswith((f"{HOME}/", f"{VAR_TMP}/")):
            with suppress(OSError):  # The directory is on a read-only mount.
                os.lchown(_NEW + path, user, user)


def _tmpfs(path: str, options: str, flags: int = 0) -> None:
    os.makedirs(_NEW + path, exist_ok=True)
    libc.mount("tmpfs", _NEW + path, "tmpfs", _SAFE | flags, options)


def _make_inaccessible(path: str) -> None:
    """Cover a directory with an empty one. Read-only, or its owner in a user namespace could chmod it."""
    _tmpfs(path, "mode=000", libc.MS_RDONLY)


def _bind(source: str, path: str, mapped: int | None = None) -> None:
    target = _NEW + path
    if not os.path.exists(target):
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(source):
            Path(target).touch()
    if mapped is None:
        libc.mount(source, target, None, libc.MS_BIND | libc.MS_REC)
    else:
        id_mapping.attach(mapped, target)
    try:
        libc.make_read_only(target, recursive=True)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise TracewakeError("the sandbox needs mount_setattr, which came with Linux 5.12") from error
        raise
