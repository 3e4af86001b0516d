"""What an import does about each call. One that is neither here nor harmless is a gap if it succeeds.

The tracer's table needs Linux, so this is a second one. A test holds the two together.
"""

from importlib.resources import files as resources

from tracewake.exchange._import.strace.model.resolver import FollowMode
from tracewake.exchange._import.strace.syscalls import descriptors, metadata, mmap, network, processes
from tracewake.exchange._import.strace.syscalls.descriptors import MakePair
from tracewake.exchange._import.strace.syscalls.metadata import (
    ChangeDirectory,
    ReadMetadata,
    TransferBytes,
    WriteMetadata,
)
from tracewake.exchange._import.strace.syscalls.namei import LinkName, MakeName, RemoveName, RenameName
from tracewake.exchange._import.strace.syscalls.open import OpenPath
from tracewake.exchange._import.strace.syscalls.processes import ExecuteProgram
from tracewake.exchange._import.strace.syscalls.syscall import PathArg, SyscallDecoder
from tracewake.records import Operation


def _name(position: int) -> PathArg:
    return PathArg(position, last=FollowMode.NAME)


def _name_at(position: int) -> PathArg:
    return PathArg(position + 1, position, FollowMode.NAME)


def _restyle(place: PathArg) -> SyscallDecoder:
    return WriteMetadata(Operation.METADATA_WRITE, place)


_PATH, _AT, _DESCRIPTOR, _LINK_ITSELF = (
    PathArg(0),
    PathArg(1, 0),
    PathArg(directory=0),
    PathArg(0, last=FollowMode.KEEP),
)

_GROUPS: dict[str, SyscallDecoder] = {
    "open": OpenPath(_PATH, flags=1),
    "openat openat2": OpenPath(_AT, flags=2),
    "creat": OpenPath(_PATH),
    # Descriptors
    "close": descriptors.close,
    "close_range": descriptors.close_range,
    "dup dup2 dup3": descriptors.duplicate,
    "fcntl": descriptors.control,
    "getsockopt": descriptors.socket_option,
    "open_by_handle_at": descriptors.open_by_handle,
    "open_tree open_tree_attr": metadata.open_tree,
    "pipe pipe2": MakePair(0),
    "socketpair": MakePair(3),
    "recvmsg recvmmsg": descriptors.receive,
    """accept accept4 epoll_create epoll_create1 eventfd eventfd2 inotify_init inotify_init1 memfd_create
    memfd_secret mq_open pidfd_open signalfd signalfd4 timerfd_create""": descriptors.make,
    # Names
    "mkdir": MakeName(Operation.MKDIR, _name(0)),
    "mkdirat": MakeName(Operation.MKDIR, _name_at(0)),
    "mknod": MakeName(Operation.CREATE, _name(0)),
    "mknodat": MakeName(Operation.CREATE, _name_at(0)),
    "symlink": MakeName(Operation.SYMLINK, _name(1), text=0),
    "symlinkat": MakeName(Operation.SYMLINK, _name_at(1), text=0),
    "unlink rmdir": RemoveName(_name(0)),
    "unlinkat": RemoveName(_name_at(0)),
    "link": LinkName(_LINK_ITSELF, _name(1)),
    "linkat": LinkName(PathArg(1, 0, FollowMode.KEEP, flags=4), _name_at(2)),
    "rename": RenameName(_name(0), _name(1)),
    "renameat": RenameName(_name_at(0), _name_at(2)),
    "renameat2": RenameName(_name_at(0), _name_at(2), flags=4),
    "chdir": ChangeDirectory(_PATH),
    "fchdir": ChangeDirectory(_DESCRIPTOR),
    "getcwd": metadata.tell_folder,
    # Changes with no open
    "truncate": WriteMetadata(Operation.TRUNCATE, _PATH),
    "ftruncate": WriteMetadata(Operation.TRUNCATE, _DESCRIPTOR),
    "fallocate": WriteMetadata(Operation.WRITE, _DESCRIPTOR),
    "chmod chown utime utimes setxattr removexattr": _restyle(_PATH),
    "lchown lsetxattr lremovexattr": _restyle(_LINK_ITSELF),
    "fchmod fchown fsetxattr fremovexattr": _restyle(_DESCRIPTOR),
    "fchmodat": _restyle(_AT),
    "futimesat": _restyle(PathArg(1, 0, name_is_optional=True)),
    "utimensat": _restyle(PathArg(1, 0, flags=3, name_is_optional=True)),
    "setxattrat removexattrat": _restyle(PathArg(1, 0, flags=2)),
    "fchmodat2": _restyle(PathArg(1, 0, flags=3)),
    "fchownat file_setattr": _restyle(PathArg(1, 0, flags=4)),
    "ioctl": metadata.control,
    # Mappings
    "mmap": mmap.map_file,
    "mprotect pkey_mprotect": mmap.protect,
    "munmap": mmap.unmap,
    "mremap": mmap.move,
    # Processes
    "clone clone3 fork vfork": processes.spawn,
    "execve": ExecuteProgram(_PATH),
    "execveat": ExecuteProgram(PathArg(1, 0, flags=4)),
    "exit exit_group": processes.leave,
    "wait4": processes.wait,
    "unshare": processes.unshare,
    "process_vm_readv process_vm_writev": processes.reach_memory,
    "seccomp": processes.seccomp,
    "prctl": processes.prctl,
    # The network
    "socket": network.make_socket,
    "connect": network.connect,
    "bind": network.bind,
    "listen": network.listen,
    "sendto": network.send_to,
    "sendmsg sendmmsg": network.send_messages,
    # Bytes
    "read readv pread64 preadv preadv2": TransferBytes(source=0),
    "write writev pwrite64 pwritev pwritev2": TransferBytes(sink=0),
    "sendfile": TransferBytes(source=1, sink=0),
    "splice copy_file_range": TransferBytes(source=0, sink=2),
    # Metadata
    "stat access statfs getxattr listxattr": ReadMetadata(_PATH),
    "lstat readlink lgetxattr llistxattr": ReadMetadata(_LINK_ITSELF),
    "fstat fstatfs getdents getdents64 fgetxattr flistxattr": ReadMetadata(_DESCRIPTOR),
    "faccessat": ReadMetadata(_AT),
    "statx getxattrat listxattrat": ReadMetadata(PathArg(1, 0, flags=2)),
    "newfstatat faccessat2": ReadMetadata(PathArg(1, 0, flags=3)),
    "file_getattr": ReadMetadata(PathArg(1, 0, flags=4)),
    "readlinkat": ReadMetadata(PathArg(1, 0, FollowMode.KEEP, name_is_optional=True)),
    "name_to_handle_at": ReadMetadata(PathArg(1, 0, FollowMode.KEEP, flags=4)),
    "inotify_add_watch": ReadMetadata(PathArg(1)),
}
ROWS = {name: decoder for names, decoder in _GROUPS.items() for name in names.split()}

HARMLESS = frozenset(resources(__package__).joinpath("harmless.txt").read_text().split())
"""These reach no file and no address, and make no descriptor that matters."""

NEVER_MADE = ("???", "????")
"""strace's names for a call whose task was killed before it could be read."""
