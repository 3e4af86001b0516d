"""Every system call of x86-64 and aarch64, and what the observer does about it.

The harmless ones, and the argument positions that the strace importer also needs, are in
`records/_format/syscalls.py`. A number that is in neither place stops the tracee, and is a gap if the
syscall succeeds.
"""

import mmap
import socket
from itertools import product

from msgspec import Struct

from tracewake.records._format import syscalls
from tracewake.records._format.linux_requests import KNOWN_FCNTLS, KNOWN_PRCTLS, PROCESS_HANDLE_ROOTS
from tracewake.records._format.model import DetailLevel
from tracewake.tracer._kernel import libc
from tracewake.tracer._kernel.architectures import Architecture
from tracewake.tracer._kernel.seccomp import SET_MODE_FILTER, ArgumentCondition
from tracewake.tracer._state.cpu_sharing import REAL_TIME_POLICIES
from tracewake.tracer._state.fast_paths import FastPath
from tracewake.tracer._state.tasks import FilterStage
from tracewake.tracer._syscalls import affinity, known_results, namespaces, network, read_write, unsupported
from tracewake.tracer._syscalls import mmap as mappings
from tracewake.tracer._syscalls.close import CloseFd
from tracewake.tracer._syscalls.exec import ExecuteProgram
from tracewake.tracer._syscalls.metadata import ReadMetadata, TruncateFile, WriteMetadata, allocate, watch
from tracewake.tracer._syscalls.namei import LinkName, MakeName, RemoveName, RenameName
from tracewake.tracer._syscalls.open import OpenFile
from tracewake.tracer._syscalls.read_write import TransferBytes
from tracewake.tracer._syscalls.syscall import SyscallDecoder
from tracewake.tracer._syscalls.unsupported import RefusedSyscall, UnsupportedSyscall


class SyscallRow(Struct, frozen=True):
    decoder: SyscallDecoder
    detail: DetailLevel = DetailLevel.ACCESS
    """The lowest detail level at which the syscall stops a tracee."""
    when: ArgumentCondition | None = None
    stage: FilterStage = FilterStage.START
    """The syscall stops only the processes that have reached this stage."""

    @property
    def decoded(self) -> bool:
        return not isinstance(self.decoder, RefusedSyscall | UnsupportedSyscall)


def _rows(
    names: str,
    decoder: SyscallDecoder,
    detail: DetailLevel = DetailLevel.ACCESS,
    when: ArgumentCondition | None = None,
    stage: FilterStage = FilterStage.START,
) -> dict[str, SyscallRow]:
    return dict.fromkeys(names.split(), SyscallRow(decoder, detail, when, stage))


def _transfer_row(source: int | None, sink: int | None) -> SyscallRow:
    stage = FilterStage.WRITING if source is None else FilterStage.READING
    return SyscallRow(TransferBytes(source, sink), DetailLevel.IO, stage=stage)


_VFORK = libc.CLONE_VM | libc.CLONE_VFORK
_CLONE_MASK = libc.CLONE_NEWNS | libc.CLONE_UNTRACED | libc.CLONE_THREAD | libc.CLONE_FILES | _VFORK
_MORE_THAN_A_FORK = ArgumentCondition(0, (0, _VFORK, libc.CLONE_VFORK), _CLONE_MASK, negate=True)
_TERMINAL_AND_SOCKET_IOCTLS = (0x5400, 0x8900)
_WATCHED_PRCTLS = {libc.PR_SET_SECCOMP, libc.PR_SET_MM, libc.PR_SET_DUMPABLE}
_HARMLESS_PRCTLS = tuple(sorted({*KNOWN_PRCTLS} - _WATCHED_PRCTLS))
_UNSHARE_EMPTY_MNTNS = 0x100000
"""An unshare flag that implies CLONE_NEWNS."""
_SHARED_FILE_MAPPING = ArgumentCondition(3, (mmap.MAP_SHARED,), mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)
_LOADER_FLAGS = libc.MAP_FIXED | libc.MAP_DENYWRITE
_FILE_MAPPING_FLAGS = map(sum, product((0, mmap.MAP_SHARED), (0, libc.MAP_FIXED), (0, libc.MAP_DENYWRITE)))
_OTHER_THAN_LOADER_MAPPING = ArgumentCondition(
    3,
    tuple(flags for flags in _FILE_MAPPING_FLAGS if flags != _LOADER_FLAGS),
    _LOADER_FLAGS | mmap.MAP_SHARED | mmap.MAP_ANONYMOUS,
)
_REAL_TIME_POLICY = ArgumentCondition(1, REAL_TIME_POLICIES, 0xFF)
_REACHES_FILES = UnsupportedSyscall("it reaches files with no open to observe")

ROWS: dict[str, SyscallRow] = {
    # Opening
    **{name: SyscallRow(OpenFile(*args)) for name, args in syscalls.OPEN.items()},
    **_rows("openat2", OpenFile(syscalls.AT_PATH, how=2)),
    **_rows("close", CloseFd(0), stage=FilterStage.EVERYTHING),
    **_rows("dup2 dup3", CloseFd(1), stage=FilterStage.EVERYTHING),
    **_rows("close_range", CloseFd(0, last=1), stage=FilterStage.EVERYTHING),
    # Names
    **{name: SyscallRow(MakeName(*args)) for name, args in syscalls.MAKE_NAME.items()},
    **{name: SyscallRow(RemoveName(arg)) for name, arg in syscalls.REMOVE_NAME.items()},
    **{name: SyscallRow(LinkName(*args)) for name, args in syscalls.LINK.items()},
    **{name: SyscallRow(RenameName(*args)) for name, args in syscalls.RENAME.items()},
    # Changes with no open
    **{name: SyscallRow(TruncateFile(arg, length=1)) for name, arg in syscalls.TRUNCATE.items()},
    **_rows("fallocate", allocate),
    **{name: SyscallRow(WriteMetadata(arg)) for name, arg in syscalls.WRITE_METADATA.items()},
    **_rows(
        "ioctl",
        read_write.control,
        when=ArgumentCondition(1, _TERMINAL_AND_SOCKET_IOCTLS, 0xFF00, negate=True),
    ),
    # Mappings and programs
    **_rows("mmap", mappings.map_file, when=ArgumentCondition(3, (0,), mmap.MAP_ANONYMOUS)),
    **_rows(
        "mprotect pkey_mprotect",
        mappings.protect,
        when=ArgumentCondition.any_bit(2),
        stage=FilterStage.EVERYTHING,
    ),
    **{name: SyscallRow(ExecuteProgram(arg)) for name, arg in syscalls.EXECUTE.items()},
    **_rows("clone", namespaces.clone, when=_MORE_THAN_A_FORK),
    # Nested sandboxes
    **_rows("seccomp", namespaces.seccomp, when=ArgumentCondition(0, (SET_MODE_FILTER,))),
    **_rows("prctl", namespaces.prctl, when=ArgumentCondition(0, _HARMLESS_PRCTLS, negate=True)),
    **_rows(
        "unshare",
        namespaces.change_mounts,
        when=ArgumentCondition.any_bit(0, libc.CLONE_NEWNS | _UNSHARE_EMPTY_MNTNS),
    ),
    **_rows(
        "mount umount2 pivot_root chroot fchroot open_tree move_mount mount_setattr", namespaces.change_mounts
    ),
    **_rows("sethostname setdomainname", namespaces.set_host_name),
    # The network
    **_rows("connect", network.connect),
    **_rows("bind", network.bind),
    **_rows("listen", network.listen),
    **_rows("sendto", network.send_to, when=ArgumentCondition.any_bit(5)),
    **_rows("sendmsg", network.SendMessages()),
    **_rows("sendmmsg", network.SendMessages(count=2)),
    # Bytes
    **{name: _transfer_row(*fds) for name, fds in syscalls.TRANSFER.items()},
    **_rows("recvmsg recvmmsg", read_write.receive, DetailLevel.IO),
    # Metadata
    **{
        name: SyscallRow(ReadMetadata(where), DetailLevel.ALL)
        for name, where in syscalls.READ_METADATA.items()
    },
    **_rows("inotify_add_watch", watch, DetailLevel.ALL),
    # Refused
    **_rows("io_uring_setup", RefusedSyscall("io_uring works on files with no system call to observe")),
    **_rows(
        "add_key request_key keyctl",
        RefusedSyscall("the kernel's keyrings hold secrets that no policy covers"),
    ),
    **_rows(
        "fsopen open_tree_attr",
        RefusedSyscall("`mount` does the same, and names the file system in one call"),
    ),
    # Unsupported
    **_rows(
        "setns",
        UnsupportedSyscall("in a namespace that others made, names and addresses mean something else"),
    ),
    **_rows(
        "process_vm_readv process_vm_writev",
        unsupported.AccessProcessMemory("it reaches the memory of another process"),
    ),
    **_rows("ptrace pidfd_getfd", UnsupportedSyscall("it reaches into another process")),
    **_rows("userfaultfd", unsupported.USERFAULTFD),
    **_rows("fcntl", unsupported.UNKNOWN_REQUEST, when=ArgumentCondition(1, KNOWN_FCNTLS, negate=True)),
    **_rows(
        "socket",
        UnsupportedSyscall("SCTP can connect with no call that names an address"),
        when=ArgumentCondition(2, (socket.IPPROTO_SCTP,)),
    ),
    **_rows(
        "io_submit io_uring_enter io_uring_register",
        UnsupportedSyscall("it works on files with no system call to observe"),
    ),
    **_rows("fanotify_init fanotify_mark uselib acct swapon swapoff quotactl quotactl_fd", _REACHES_FILES),
    **_rows(
        "open_by_handle_at",
        _REACHES_FILES,
        when=ArgumentCondition(0, tuple(root & 0xFFFFFFFF for root in PROCESS_HANDLE_ROOTS), negate=True),
    ),
    **_rows("fsconfig fsmount fspick", UnsupportedSyscall("it sets up a file system in steps")),
    **_rows(
        """bpf perf_event_open init_module finit_module delete_module kexec_load kexec_file_load reboot iopl
        ioperm syslog settimeofday clock_settime vhangup lookup_dcookie lsm_set_self_attr""",
        UnsupportedSyscall("it reaches into the kernel or changes the whole system"),
    ),
}

SOCKET_DATA: dict[str, SyscallDecoder] = {"sendto": network.send_to, "recvfrom": network.receive_from}
"""If the run has a network, these stop a process from the WRITING stage on, whatever their arguments are.
The observer needs them for DNS queries and replies, and for requests to a proxy.
"""

FAST_PATH_ROWS: dict[FastPath, dict[str, SyscallRow]] = {
    FastPath.SHARED_CPU: {
        **_rows("clone", namespaces.clone),
        **_rows("fork vfork", affinity.fork),
        **_rows("sched_getaffinity sched_setaffinity", affinity.use_affinity),
        **_rows("sched_setscheduler", affinity.use_real_time, when=_REAL_TIME_POLICY),
        **_rows("sched_setattr", affinity.use_real_time),
    },
    FastPath.KNOWN_RESULTS: {
        **_rows("landlock_restrict_self", known_results.restrict_self),
        **_rows("mlockall", known_results.lock_memory),
        **_rows("setrlimit", known_results.set_limit, when=ArgumentCondition(0, known_results.LIMITS)),
        **_rows("prlimit64", known_results.set_limit, when=ArgumentCondition(1, known_results.LIMITS)),
    },
    FastPath.LATE_MAPPINGS: {
        **_rows("mmap", mappings.map_file, when=_SHARED_FILE_MAPPING),
        **_rows("recvmsg recvmmsg", read_write.receive),
    },
    FastPath.LATE_LOADER_MAPPINGS: _rows("mmap", mappings.map_file, when=_OTHER_THAN_LOADER_MAPPING),
}
"""What each fast path changes in the first filter. Most of these stops only tell it when to step aside."""

ABSENT = frozenset(
    # clone3 keeps its flags in memory, where a filter cannot see them. The C library falls back to clone.
    # The others have numbers, and no code in any supported kernel.
    """clone3 _sysctl create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg afs_syscall
    tuxcall security vserver epoll_ctl_old epoll_wait_old""".split()
)
"""Syscalls that the filter fails with ENOSYS, with no stop and no event."""


def rows(architecture: Architecture) -> dict[str, SyscallRow]:
    return {name: row for name, row in ROWS.items() if name in architecture.numbers}


def decoders(architecture: Architecture) -> dict[str, SyscallDecoder]:
    """Return the decoder of every syscall that any filter can stop at."""
    every = {name: row.decoder for it in (ROWS, *FAST_PATH_ROWS.values()) for name, row in it.items()}
    return {name: it for name, it in (every | SOCKET_DATA).items() if name in architecture.numbers}
