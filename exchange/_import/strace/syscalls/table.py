"""What an import does about each call. One that is neither here nor harmless is a gap if it succeeds.

The tracer's table needs Linux, so this is a second one. A test holds the two together.
"""

from importlib.resources import files as resources

from tracewake.exchange._import.strace.model.resolver import Last
from tracewake.exchange._import.strace.syscalls import descriptors, metadata, mmap, network, processes
from tracewake.exchange._import.strace.syscalls.descriptors import MakePair
from tracewake.exchange._import.strace.syscalls.metadata import Change, ChangeFolder, Look, Transfer
from tracewake.exchange._import.strace.syscalls.namei import Link, Make, Remove, Rename
from tracewake.exchange._import.strace.syscalls.open import Open
from tracewake.exchange._import.strace.syscalls.processes import Execute
from tracewake.exchange._import.strace.syscalls.syscall import Decoder, Place
from tracewake.records import Operation


def _name(position: int) -> Place:
    return Place(position, last=Last.NAME)


def _name_at(position: int) -> Place:
    return Place(position + 1, position, Last.NAME)


def _restyle(place: Place) -> Decoder:
    return Change(Operation.METADATA_WRITE, place)


_PATH, _AT, _DESCRIPTOR, _LINK_ITSELF = Place(0), Place(1, 0), Place(directory=0), Place(0, last=Last.KEEP)

_GROUPS: dict[str, Decoder] = {
    "open": Open(_PATH, flags=1),
    "openat openat2": Open(_AT, flags=2),
    "creat": Open(_PATH),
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
    "mkdir": Make(Operation.MKDIR, _name(0)),
    "mkdirat": Make(Operation.MKDIR, _name_at(0)),
    "mknod": Make(Operation.CREATE, _name(0)),
    "mknodat": Make(Operation.CREATE, _name_at(0)),
    "symlink": Make(Operation.SYMLINK, _name(1), text=0),
    "symlinkat": Make(Operation.SYMLINK, _name_at(1), text=0),
    "unlink rmdir": Remove(_name(0)),
    "unlinkat": Remove(_name_at(0)),
    "link": Link(_LINK_ITSELF, _name(1)),
    "linkat": Link(Place(1, 0, Last.KEEP, flags=4), _name_at(2)),
    "rename": Rename(_name(0), _name(1)),
    "renameat": Rename(_name_at(0), _name_at(2)),
    "renameat2": Rename(_name_at(0), _name_at(2), flags=4),
    "chdir": ChangeFolder(_PATH),
    "fchdir": ChangeFolder(_DESCRIPTOR),
    "getcwd": metadata.tell_folder,
    # Changes with no open
    "truncate": Change(Operation.TRUNCATE, _PATH),
    "ftruncate": Change(Operation.TRUNCATE, _DESCRIPTOR),
    "fallocate": Change(Operation.WRITE, _DESCRIPTOR),
    "chmod chown utime utimes setxattr removexattr": _restyle(_PATH),
    "lchown lsetxattr lremovexattr": _restyle(_LINK_ITSELF),
    "fchmod fchown fsetxattr fremovexattr": _restyle(_DESCRIPTOR),
    "fchmodat": _restyle(_AT),
    "futimesat": _restyle(Place(1, 0, name_is_optional=True)),
    "utimensat": _restyle(Place(1, 0, flags=3, name_is_optional=True)),
    "setxattrat removexattrat": _restyle(Place(1, 0, flags=2)),
    "fchmodat2": _restyle(Place(1, 0, flags=3)),
    "fchownat file_setattr": _restyle(Place(1, 0, flags=4)),
    "ioctl": metadata.control,
    # Mappings
    "mmap": mmap.map_file,
    "mprotect pkey_mprotect": mmap.protect,
    "munmap": mmap.unmap,
    "mremap": mmap.move,
    # Processes
    "clone clone3 fork vfork": processes.spawn,
    "execve": Execute(_PATH),
    "execveat": Execute(Place(1, 0, flags=4)),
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
    "read readv pread64 preadv preadv2": Transfer(source=0),
    "write writev pwrite64 pwritev pwritev2": Transfer(sink=0),
    "sendfile": Transfer(source=1, sink=0),
    "splice copy_file_range": Transfer(source=0, sink=2),
    # Metadata
    "stat access statfs getxattr listxattr": Look(_PATH),
    "lstat readlink lgetxattr llistxattr": Look(_LINK_ITSELF),
    "fstat fstatfs getdents getdents64 fgetxattr flistxattr": Look(_DESCRIPTOR),
    "faccessat": Look(_AT),
    "statx getxattrat listxattrat": Look(Place(1, 0, flags=2)),
    "newfstatat faccessat2": Look(Place(1, 0, flags=3)),
    "file_getattr": Look(Place(1, 0, flags=4)),
    "readlinkat": Look(Place(1, 0, Last.KEEP, name_is_optional=True)),
    "name_to_handle_at": Look(Place(1, 0, Last.KEEP, flags=4)),
    "inotify_add_watch": Look(Place(1)),
}
ROWS = {name: decoder for names, decoder in _GROUPS.items() for name in names.split()}

HARMLESS = frozenset(resources(__package__).joinpath("harmless.txt").read_text().split())
"""These reach no file and no address, and make no descriptor that matters."""

NEVER_MADE = ("???", "????")
"""strace's names for a call whose task was killed before it could be read."""
