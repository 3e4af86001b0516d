"""The importer's decoder for each syscall. One that is neither here nor harmless is a gap if it succeeds.

A few harmless syscalls are decoded too, because the importer must track the fds, mappings and processes that
the tracer can ask the kernel about.
"""

from collections.abc import Callable
from typing import Concatenate, ParamSpec

from tracewake.exchange._import.strace.syscalls import descriptors, metadata, mmap, namei, network, processes
from tracewake.exchange._import.strace.syscalls.open import open_path
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format import syscalls
from tracewake.records._format.syscalls import PathArg

P = ParamSpec("P")
SyscallDecoder = Callable[[LoggedSyscall], None]


def _bind(
    decoder: Callable[Concatenate[LoggedSyscall, P], None], *args: P.args, **kwargs: P.kwargs
) -> SyscallDecoder:
    """Give a decoder the positions of one syscall's arguments."""
    return lambda call: decoder(call, *args, **kwargs)


_GROUPS: dict[str, SyscallDecoder] = {
    **{name: _bind(open_path, *args) for name, args in syscalls.OPEN.items()},
    "openat2": _bind(open_path, syscalls.AT_PATH, flags_at=2),
    # Descriptors
    "close": descriptors.close,
    "close_range": descriptors.close_range,
    "dup dup2 dup3": descriptors.duplicate,
    "fcntl": descriptors.control,
    "getsockopt": descriptors.socket_option,
    "open_by_handle_at": descriptors.open_by_handle,
    "open_tree open_tree_attr": metadata.open_tree,
    "pipe pipe2": _bind(descriptors.make_pair, 0),
    "socketpair": _bind(descriptors.make_pair, 3),
    "recvmsg recvmmsg": descriptors.receive,
    """accept accept4 epoll_create epoll_create1 eventfd eventfd2 inotify_init inotify_init1 memfd_create
    memfd_secret mq_open pidfd_open signalfd signalfd4 timerfd_create""": descriptors.make,
    # Names
    **{name: _bind(namei.make_name, *args) for name, args in syscalls.MAKE_NAME.items()},
    **{name: _bind(namei.remove_name, arg) for name, arg in syscalls.REMOVE_NAME.items()},
    **{name: _bind(namei.link_name, *args) for name, args in syscalls.LINK.items()},
    **{name: _bind(namei.rename_name, *args) for name, args in syscalls.RENAME.items()},
    # Changes with no open
    **{
        name: _bind(metadata.write_metadata, Operation.TRUNCATE, arg)
        for name, arg in syscalls.TRUNCATE.items()
    },
    "fallocate": _bind(metadata.write_metadata, Operation.WRITE, syscalls.FD),
    **{
        name: _bind(metadata.write_metadata, Operation.METADATA_WRITE, where)
        for name, where in syscalls.WRITE_METADATA.items()
    },
    "ioctl": metadata.control,
    # Mappings
    "mmap": mmap.map_file,
    "mprotect pkey_mprotect": mmap.protect,
    "munmap": mmap.unmap,
    "mremap": mmap.move,
    # Processes
    "clone clone3 fork vfork": processes.spawn,
    **{name: _bind(processes.execute_program, arg) for name, arg in syscalls.EXECUTE.items()},
    "exit exit_group": processes.exit_task,
    "wait4": processes.wait,
    "unshare": processes.unshare,
    "process_vm_readv process_vm_writev": processes.access_memory,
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
    **{name: _bind(metadata.transfer_bytes, *fds) for name, fds in syscalls.TRANSFER.items()},
    # Metadata
    **{name: _bind(metadata.read_metadata, arg) for name, arg in syscalls.READ_METADATA.items()},
    "inotify_add_watch": _bind(metadata.read_metadata, PathArg(1)),
    # The working directory. The first two replace their entries from READ_METADATA.
    "chdir": _bind(metadata.change_directory, syscalls.PATH),
    "fchdir": _bind(metadata.change_directory, syscalls.FD),
    "getcwd": metadata.get_cwd,
}
ROWS = syscalls.by_syscall(_GROUPS)

IGNORED = syscalls.HARMLESS - ROWS.keys()

UNREAD_SYSCALLS = ("???", "????")
"""What strace prints for a syscall whose task was killed before strace could read its number."""
