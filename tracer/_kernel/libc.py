"""Syscalls that `os` does not offer in every build of Python 3.11 and later. Each raises OSError.

conda-forge's and uv's builds are compiled against an old C library, and so lack pidfds and memfd_create.
"""

import ctypes
import os
import struct
import time
from collections.abc import Iterable

from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.switches import USES_COMPILED

MAP_FIXED = 0x10
MAP_DENYWRITE = 0x800

CLONE_VM = 0x00000100
CLONE_FILES = 0x00000400
CLONE_VFORK = 0x00004000
CLONE_THREAD = 0x00010000
CLONE_NEWNS = 0x00020000
CLONE_UNTRACED = 0x00800000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
PR_SET_MM = 35
PR_SET_NO_NEW_PRIVS = 38

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
_MFD_CLOEXEC = 1
_MNT_DETACH = 2
_STATX_MNT_ID = 0x1000
_CLOCK_REALTIME_COARSE = 5
_OVERLAYFS_MAGIC = 0x794C7630
_CAPABILITY_VERSION_3 = 0x20080522
_LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET = 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def syscall(name: str, *arguments: int | bytes | None) -> int:
    converted = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = _libc.syscall(ctypes.c_long(native().numbers[name]), *converted)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, value, 0, 0, 0)


def mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    fstype = kind.encode() if kind else None
    syscall("mount", os.fsencode(source), os.fsencode(target), fstype, flags, options.encode())


def make_read_only(target: str, *, recursive: bool) -> None:
    attributes = struct.pack("4Q", MS_RDONLY | MS_NOSUID, 0, 0, 0)
    flags = AT_RECURSIVE if recursive else 0
    syscall("mount_setattr", AT_FDCWD, os.fsencode(target), flags, attributes, len(attributes))


def detach(target: str) -> None:
    syscall("umount2", os.fsencode(target), _MNT_DETACH)


def drop_capabilities(keep: int = 0) -> None:
    """Drop all but the capabilities in the mask `keep`, and make those effective."""
    halves = (struct.pack("2I4x", half, half) for half in (keep & 0xFFFFFFFF, keep >> 32))
    syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), b"".join(halves))


def block_outside_abstract_sockets() -> None:
    """Let this process and its children connect only to their own abstract sockets. Needs Linux 6.12."""
    attributes = struct.pack("3Q", 0, 0, _LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET)
    ruleset = syscall("landlock_create_ruleset", attributes, len(attributes), 0)
    try:
        syscall("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


def signalfd(number: int) -> int:
    """Return an fd that is readable while this signal is pending. The caller must block the signal."""
    return syscall("signalfd4", -1, struct.pack("Q", 1 << (number - 1)), 8, os.O_CLOEXEC | os.O_NONBLOCK)


def file_clock_ns() -> int:
    """The time as the kernel would put it in a ctime now. It advances only once a tick."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def current_cpu() -> int:
    return int(_libc.sched_getcpu())


def memfd_create(name: str) -> int:
    return syscall("memfd_create", name.encode(), _MFD_CLOEXEC)


def close_from(first: int, keep: Iterable[int] = ()) -> None:
    """Close this fd and all higher ones. In some builds `os.closerange` slowly tries each number."""
    for kept in sorted(keep):
        if kept > first:
            syscall("close_range", first, kept - 1, 0)
        first = max(first, kept + 1)
    syscall("close_range", first, 2**32 - 1, 0)


def pidfd_open(pid: int, flags: int = 0) -> int:
    return syscall("pidfd_open", pid, flags)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, None, 0)


def copy_fd(tid: int, pid: int, fd: int) -> int:
    """Duplicate a tracee's fd into this process, with pidfd_getfd."""
    try:
        handle = pidfd_open(tid, os.O_EXCL)  # PIDFD_THREAD, since Linux 6.9
    except OSError:
        handle = pidfd_open(pid)
    try:
        return syscall("pidfd_getfd", handle, fd, 0)
    finally:
        os.close(handle)


def is_on_overlayfs(path: str) -> bool:
    found = ctypes.create_string_buffer(256)
    syscall("statfs", os.fsencode(path), ctypes.addressof(found))
    return bool(struct.unpack_from("l", found)[0] == _OVERLAYFS_MAGIC)


def mount_id(path: bytes) -> int:
    found = ctypes.create_string_buffer(256)
    syscall("statx", AT_FDCWD, path, 0, _STATX_MNT_ID, ctypes.addressof(found))
    return int(struct.unpack_from("Q", found, 144)[0])


_PAGE = 4096
_buffer = ctypes.create_string_buffer(_PAGE)
_view = memoryview(_buffer).cast("B")
_local = (ctypes.c_ulong * 2)(ctypes.addressof(_buffer), _PAGE)
_remote = (ctypes.c_ulong * 2)()
_ONE, _ZERO = ctypes.c_ulong(1), ctypes.c_ulong(0)
_process_vm_readv = _libc.process_vm_readv


def read_memory(tid: int, address: int, length: int) -> bytes:
    """Read up to `length` bytes of another process's memory, stopping at the end of the page."""
    rest_of_page = _PAGE - address % _PAGE
    _remote[0] = address
    _remote[1] = length if length < rest_of_page else rest_of_page
    count = _process_vm_readv(tid, _local, _ONE, _remote, _ONE, _ZERO)
    if count < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return _view[:count].tobytes()


def write_memory(tid: int, address: int, data: bytes) -> None:
    """Write to another process's memory. The data must fit within one page."""
    _view[: len(data)] = data
    _remote[0], _remote[1] = address, len(data)
    if _libc.process_vm_writev(tid, _local, _ONE, _remote, _ONE, _ZERO) != len(data):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


_WITHOUT_SYMLINKS = struct.pack("3Q", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, 4)
_OPENAT2 = 437
_HOW_SIZE = ctypes.c_long(len(_WITHOUT_SYMLINKS))


def has_no_symlinks(path: bytes) -> bool:
    """Whether the path is a directory and no component is a symlink (openat2, RESOLVE_NO_SYMLINKS)."""
    directory = _libc.syscall(_OPENAT2, AT_FDCWD, path, _WITHOUT_SYMLINKS, _HOW_SIZE)
    if directory < 0:
        return False
    os.close(directory)
    return True


if USES_COMPILED:
    from tracewake.tracer._compiled.calls import has_no_symlinks, read_memory  # noqa: F401
