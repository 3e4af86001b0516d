"""Builds the sandbox's file system and makes it the root."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from tracewake.policy._runtime import SYSTEM_FOLDERS
from tracewake.records import TracewakeError
from tracewake.tracer._kernel import libc
from tracewake.tracer._protocol import Sandbox
from tracewake.tracer._sandbox import HOME, HOSTNAME, OBSERVER_FOLDER, WORKSPACE, workspace

# While the sandbox is built, the caller's root is at _OLD and the candidate's at _NEW.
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
_PROJECT_FOLDERS = ("/opt/", "/usr/src/", "/usr/local/src/")
"""System folders in which people also keep their own work."""


def build(sandbox: Sandbox, user: int | None, disk_bytes: int | None) -> None:
    room = f",size={disk_bytes}" if disk_bytes else ""
    umask = os.umask(0o022)
    _set_old_root_aside()
    _tmpfs("", "mode=755")
    _mount_system()
    _mount_kernel_folders()
    _tmpfs("/dev/shm", f"mode=1777{room}")
    _tmpfs(HOME, f"mode=1777{room}")
    _tmpfs(WORKSPACE, f"mode=755{room}" + (f",uid={user},gid={user}" if user else ""))
    for path in map(os.fsdecode, sandbox.scratch):
        _tmpfs(path, f"mode=1777{room}")
    source = os.fsdecode(sandbox.workspace or b"")
    hidden = [os.fsdecode(path) for path in sandbox.hidden]
    if source:
        workspace.fill(_OLD, source, _NEW + WORKSPACE, hidden, user)
    # The original must not be a second way to the workspace's files, under the runtime's grant.
    covers = [source] if source.startswith(_PROJECT_FOLDERS) else []
    for path in covers:
        _tmpfs(path, "mode=755")
    _mount_extras(sandbox)
    for path in hidden:
        if os.path.exists(_NEW + path) and os.path.samefile(_NEW + path, _OLD + path):
            if os.path.isdir(_NEW + path):
                _close(path)
            else:
                _bind(f"{_OLD}/dev/null", path)
    for path in map(os.fsdecode, sandbox.copies):
        _tmpfs(path, f"mode=755{room}")
    _close(OBSERVER_FOLDER)
    for path in (*covers, "/dev", ""):
        libc.make_read_only(_NEW + path, recursive=False)
    os.chdir(_NEW)
    libc.syscall("pivot_root", b".", b".")
    libc.detach(".")
    os.chdir("/")
    os.umask(umask)


def _set_old_root_aside() -> None:
    libc.mount("none", "/", None, libc.MS_REC | libc.MS_PRIVATE)
    libc.mount("tmpfs", "/tmp", "tmpfs", _SAFE)
    os.mkdir("/tmp" + _OLD)
    libc.syscall("pivot_root", b"/tmp", os.fsencode("/tmp" + _OLD))
    os.chdir("/")


def _mount_system() -> None:
    for folder in SYSTEM_FOLDERS:
        if os.path.islink(_OLD + folder):
            os.symlink(os.readlink(_OLD + folder), _NEW + folder)
        elif os.path.isdir(_OLD + folder):
            _bind(_OLD + folder, folder)
    # Looking up the machine's own name must not turn into a DNS query, which would be a violation.
    Path("/hosts").write_bytes(f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n".encode())
    if os.path.isfile(_NEW + "/etc/hosts") and not os.path.islink(_NEW + "/etc/hosts"):
        _bind("/hosts", "/etc/hosts")


def _mount_kernel_folders() -> None:
    _tmpfs("/dev", "mode=755")
    for folder in ("/proc", "/sys", "/run", "/var", "/dev/pts"):
        os.mkdir(_NEW + folder)
    libc.mount("proc", _NEW + "/proc", "proc", _SAFE | libc.MS_NOEXEC)
    with suppress(PermissionError):  # Refused where an outer container covers a part of it.
        libc.mount("sysfs", _NEW + "/sys", "sysfs", _SAFE | libc.MS_NOEXEC | libc.MS_RDONLY)
    for device in _DEVICES:
        _bind(f"{_OLD}/dev/{device}", f"/dev/{device}")
    libc.mount("devpts", _NEW + "/dev/pts", "devpts", libc.MS_NOSUID, "newinstance,ptmxmode=666,mode=620")
    for path, text in _SYMLINKS.items():
        os.symlink(text, _NEW + path)


def _mount_extras(sandbox: Sandbox) -> None:
    for path in map(os.fsdecode, sorted(sandbox.mounts)):
        try:
            _bind(_OLD + path, path)
        except OSError as error:
            raise TracewakeError(f"cannot mount {path} in the sandbox: {error.strerror}") from error
    for alias, real in sandbox.aliases:
        with suppress(OSError):  # It is there already if it lies in a mounted folder.
            os.makedirs(os.path.dirname(_NEW + os.fsdecode(alias)), exist_ok=True)
            os.symlink(real, os.fsencode(_NEW) + alias)


def _tmpfs(path: str, options: str, flags: int = 0) -> None:
    os.makedirs(_NEW + path, exist_ok=True)
    libc.mount("tmpfs", _NEW + path, "tmpfs", _SAFE | flags, options)


def _close(path: str) -> None:
    """In a user namespace the candidate owns this folder, so only the read-only mount stops a chmod."""
    _tmpfs(path, "mode=000", libc.MS_RDONLY)


def _bind(source: str, path: str) -> None:
    target = _NEW + path
    if not os.path.exists(target):
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(source):
            Path(target).touch()
    libc.mount(source, target, None, libc.MS_BIND | libc.MS_REC)
    try:
        libc.make_read_only(target, recursive=True)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise TracewakeError("the sandbox needs mount_setattr, which came with Linux 5.12") from error
        raise
