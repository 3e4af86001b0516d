"""Every system call of x86-64 and aarch64, and what the observer does about it.

A number that is not here stops the candidate, and is a gap if the call succeeds.
"""

import mmap
import socket
from dataclasses import dataclass

from tracewake.records import Operation
from tracewake.records._format.linux_requests import KNOWN_FCNTLS, KNOWN_PRCTLS, PROCESS_HANDLE_ROOTS
from tracewake.records._format.model import DetailLevel
from tracewake.tracer._fs.resolver import FollowMode
from tracewake.tracer._kernel import libc
from tracewake.tracer._kernel.architectures import Architecture
from tracewake.tracer._kernel.seccomp import SET_MODE_FILTER, ArgumentCondition
from tracewake.tracer._state.tasks import FilterStage
from tracewake.tracer._syscalls import mmap as mappings
from tracewake.tracer._syscalls import namespaces, network, read_write, unsupported
from tracewake.tracer._syscalls.close import CloseFd
from tracewake.tracer._syscalls.exec import ExecuteProgram
from tracewake.tracer._syscalls.metadata import ReadMetadata, TruncateFile, WriteMetadata, allocate, watch
from tracewake.tracer._syscalls.namei import LinkName, MakeName, RemoveName, RenameName
from tracewake.tracer._syscalls.open import OpenFile
from tracewake.tracer._syscalls.read_write import TransferBytes
from tracewake.tracer._syscalls.syscall import PathArg, SyscallDecoder
from tracewake.tracer._syscalls.unsupported import RefusedSyscall, UnsupportedSyscall


@dataclass(frozen=True)
class SyscallRow:
    decoder: SyscallDecoder
    detail: DetailLevel = DetailLevel.ACCESS
    """The least detail at which the call stops the candidate."""
    when: ArgumentCondition | None = None
    stage: FilterStage = FilterStage.START
    """A process that has not reached it makes the call freely."""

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


def _name(position: int) -> PathArg:
    return PathArg(position, last=FollowMode.NAME)


def _name_at(position: int) -> PathArg:
    return PathArg(position + 1, position, FollowMode.NAME)


_PATH = PathArg(0)
_LINK_ITSELF = PathArg(0, last=FollowMode.KEEP)
_DESCRIPTOR = PathArg(directory=0)
_AT = PathArg(1, 0)
_VFORK = libc.CLONE_VM | libc.CLONE_VFORK
_MORE_THAN_A_FORK = ArgumentCondition(
    0,
    (0, _VFORK, libc.CLONE_VFORK),
    libc.CLONE_NEWNS | libc.CLONE_UNTRACED | libc.CLONE_THREAD | libc.CLONE_FILES | _VFORK,
    negate=True,
)
_TERMINAL_AND_SOCKET_IOCTLS = (0x5400, 0x8900)
_HARMLESS_PRCTLS = tuple(
    sorted({*KNOWN_PRCTLS} - {libc.PR_SET_SECCOMP, libc.PR_SET_MM, libc.PR_SET_DUMPABLE})
)
_UNSHARE_EMPTY_MNTNS = 0x100000
"""It implies CLONE_NEWNS."""
_REACHES_FILES = UnsupportedSyscall("it reaches files with no open to observe")

ROWS: dict[str, SyscallRow] = {
    # Opening
    **_rows("open", OpenFile(_PATH, flags=1)),
    **_rows("openat", OpenFile(_AT, flags=2)),
    **_rows("openat2", OpenFile(_AT, how=2)),
    **_rows("creat", OpenFile(_PATH)),
    **_rows("close", CloseFd(0), stage=FilterStage.EVERYTHING),
    **_rows("dup2 dup3", CloseFd(1), stage=FilterStage.EVERYTHING),
    **_rows("close_range", CloseFd(0, last=1), stage=FilterStage.EVERYTHING),
    # Names
    **_rows("mkdir", MakeName(Operation.MKDIR, _name(0))),
    **_rows("mkdirat", MakeName(Operation.MKDIR, _name_at(0))),
    **_rows("mknod", MakeName(Operation.CREATE, _name(0))),
    **_rows("mknodat", MakeName(Operation.CREATE, _name_at(0))),
    **_rows("symlink", MakeName(Operation.SYMLINK, _name(1), text=0)),
    **_rows("symlinkat", MakeName(Operation.SYMLINK, _name_at(1), text=0)),
    **_rows("unlink rmdir", RemoveName(_name(0))),
    **_rows("unlinkat", RemoveName(_name_at(0))),
    **_rows("link", LinkName(_LINK_ITSELF, _name(1))),
    **_rows("linkat", LinkName(PathArg(1, 0, FollowMode.KEEP, flags=4), _name_at(2))),
    **_rows("rename", RenameName(_name(0), _name(1))),
    **_rows("renameat", RenameName(_name_at(0), _name_at(2))),
    **_rows("renameat2", RenameName(_name_at(0), _name_at(2), flags=4)),
    # Changes with no open
    **_rows("truncate", TruncateFile(_PATH, length=1)),
    **_rows("ftruncate", TruncateFile(_DESCRIPTOR, length=1)),
    **_rows("fallocate", allocate),
    **_rows("chmod chown utime utimes setxattr removexattr", WriteMetadata(_PATH)),
    **_rows("lchown lsetxattr lremovexattr", WriteMetadata(_LINK_ITSELF)),
    **_rows("fchmod fchown fsetxattr fremovexattr", WriteMetadata(_DESCRIPTOR)),
    **_rows("fchmodat", WriteMetadata(_AT)),
    **_rows("futimesat", WriteMetadata(PathArg(1, 0, name_is_optional=True))),
    **_rows("utimensat", WriteMetadata(PathArg(1, 0, flags=3, name_is_optional=True))),
    **_rows("setxattrat removexattrat", WriteMetadata(PathArg(1, 0, flags=2))),
    **_rows("fchmodat2", WriteMetadata(PathArg(1, 0, flags=3))),
    **_rows("fchownat file_setattr", WriteMetadata(PathArg(1, 0, flags=4))),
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
    **_rows("execve", ExecuteProgram(_PATH)),
    **_rows("execveat", ExecuteProgram(PathArg(1, 0, flags=4))),
    **_rows("clone", namespaces.clone, when=_MORE_THAN_A_FORK),
    # Sandboxes of the candidate's own
    **_rows("seccomp", namespaces.seccomp, when=ArgumentCondition(0, (SET_MODE_FILTER,))),
    **_rows("prctl", namespaces.prctl, when=ArgumentCondition(0, _HARMLESS_PRCTLS, negate=True)),
    **_rows(
        "unshare",
        namespaces.rearrange,
        when=ArgumentCondition.any_bit(0, libc.CLONE_NEWNS | _UNSHARE_EMPTY_MNTNS),
    ),
    **_rows(
        "mount umount2 pivot_root chroot fchroot open_tree move_mount mount_setattr", namespaces.rearrange
    ),
    **_rows("sethostname setdomainname", namespaces.name_host),
    # The network
    **_rows("connect", network.connect),
    **_rows("bind", network.bind),
    **_rows("listen", network.listen),
    **_rows("sendto", network.send_to, when=ArgumentCondition.any_bit(5)),
    **_rows("sendmsg", network.SendMessages()),
    **_rows("sendmmsg", network.SendMessages(count=2)),
    # Bytes
    **_rows(
        "read readv pread64 preadv preadv2",
        TransferBytes(source=0),
        DetailLevel.IO,
        stage=FilterStage.READING,
    ),
    **_rows(
        "write writev pwrite64 pwritev pwritev2",
        TransferBytes(sink=0),
        DetailLevel.IO,
        stage=FilterStage.WRITING,
    ),
    **_rows("sendfile", TransferBytes(source=1, sink=0), DetailLevel.IO, stage=FilterStage.READING),
    **_rows(
        "splice copy_file_range", TransferBytes(source=0, sink=2), DetailLevel.IO, stage=FilterStage.READING
    ),
    **_rows("recvmsg recvmmsg", read_write.receive, DetailLevel.IO),
    # Metadata
    **_rows("stat access statfs chdir getxattr listxattr", ReadMetadata(_PATH), DetailLevel.ALL),
    **_rows("lstat readlink lgetxattr llistxattr", ReadMetadata(_LINK_ITSELF), DetailLevel.ALL),
    **_rows(
        "fstat fstatfs fchdir getdents getdents64 fgetxattr flistxattr",
        ReadMetadata(_DESCRIPTOR),
        DetailLevel.ALL,
    ),
    **_rows("faccessat", ReadMetadata(_AT), DetailLevel.ALL),
    **_rows("statx getxattrat listxattrat", ReadMetadata(PathArg(1, 0, flags=2)), DetailLevel.ALL),
    **_rows("newfstatat faccessat2", ReadMetadata(PathArg(1, 0, flags=3)), DetailLevel.ALL),
    **_rows("file_getattr", ReadMetadata(PathArg(1, 0, flags=4)), DetailLevel.ALL),
    **_rows(
        "readlinkat", ReadMetadata(PathArg(1, 0, FollowMode.KEEP, name_is_optional=True)), DetailLevel.ALL
    ),
    **_rows("name_to_handle_at", ReadMetadata(PathArg(1, 0, FollowMode.KEEP, flags=4)), DetailLevel.ALL),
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

ABSENT = frozenset(
    # clone3 keeps its flags in memory, where a filter cannot see them. The C library falls back to clone.
    # The others have numbers, and no code in any supported kernel.
    """clone3 _sysctl create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg afs_syscall
    tuxcall security vserver epoll_ctl_old epoll_wait_old""".split()
)
"""These get ENOSYS from the filter, with no stop and no event."""

HARMLESS = frozenset(
    """
    accept accept4 adjtimex alarm arch_prctl brk cachestat capget capset clock_adjtime clock_getres
    clock_gettime clock_nanosleep dup epoll_create epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 exit exit_group fadvise64 fdatasync flock fork
    fsync futex futex_requeue futex_wait futex_waitv futex_wake get_mempolicy get_robust_list get_thread_area
    getcpu getcwd getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid
    getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt gettid
    gettimeofday getuid inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents
    io_pgetevents io_setup ioprio_get ioprio_set kcmp kill landlock_add_rule landlock_create_ruleset
    landlock_restrict_self listmount listns lseek lsm_get_self_attr lsm_list_modules madvise map_shadow_stack
    mbind membarrier memfd_create memfd_secret migrate_pages mincore mlock mlock2 mlockall modify_ldt
    move_pages mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink mremap mseal msgctl
    msgget msgrcv msgsnd msync munlock munlockall munmap nanosleep pause personality pidfd_open
    pidfd_send_signal pipe pipe2 pkey_alloc pkey_free poll ppoll prlimit64 process_madvise process_mrelease
    pselect6 readahead recvfrom remap_file_pages restart_syscall rseq rseq_slice_yield
    rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait
    rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr
    sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam
    sched_setscheduler sched_yield select semctl semget semop semtimedop set_mempolicy set_mempolicy_home_node
    set_robust_list set_thread_area set_tid_address setfsgid setfsuid setgid setgroups setitimer setpgid
    setpriority setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid shmat shmctl shmdt
    shmget shutdown sigaltstack signalfd signalfd4 socketpair statmount sync sync_file_range syncfs sysfs
    sysinfo tee tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
    timerfd_create timerfd_gettime timerfd_settime times tkill umask uname uprobe uretprobe ustat vfork
    vmsplice wait4 waitid
    """.split()
)
"""These reach no file and no address that an earlier call has not already shown."""


def rows(architecture: Architecture) -> dict[str, SyscallRow]:
    return {name: row for name, row in ROWS.items() if name in architecture.numbers}
