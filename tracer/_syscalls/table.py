"""Every system call of x86-64 and aarch64, and what the observer does about it.

A number that is not here stops the candidate, and is a gap if the call succeeds.
"""

import mmap
import socket
from dataclasses import dataclass

from tracewake.records import Operation
from tracewake.records._format.linux_requests import KNOWN_FCNTLS, KNOWN_PRCTLS, PROCESS_HANDLE_ROOTS
from tracewake.records._format.model import Detail
from tracewake.tracer._fs.resolver import Last
from tracewake.tracer._kernel import libc
from tracewake.tracer._kernel.architectures import Architecture
from tracewake.tracer._kernel.seccomp import SET_MODE_FILTER, When
from tracewake.tracer._state.tasks import Stage
from tracewake.tracer._syscalls import mmap as mappings
from tracewake.tracer._syscalls import namespaces, network, read_write, unsupported
from tracewake.tracer._syscalls.close import Close
from tracewake.tracer._syscalls.exec import Execute
from tracewake.tracer._syscalls.metadata import Look, Restyle, Truncate, allocate, watch
from tracewake.tracer._syscalls.namei import Link, Make, Remove, Rename
from tracewake.tracer._syscalls.open import Open
from tracewake.tracer._syscalls.read_write import Transfer
from tracewake.tracer._syscalls.syscall import Decoder, Place
from tracewake.tracer._syscalls.unsupported import Refuse, Unsupported


@dataclass(frozen=True)
class Row:
    decoder: Decoder
    detail: Detail = Detail.ACCESS
    """The least detail at which the call stops the candidate."""
    when: When | None = None
    stage: Stage = Stage.START
    """A process that has not reached it makes the call freely."""

    @property
    def decoded(self) -> bool:
        return not isinstance(self.decoder, Refuse | Unsupported)


def _rows(
    names: str,
    decoder: Decoder,
    detail: Detail = Detail.ACCESS,
    when: When | None = None,
    stage: Stage = Stage.START,
) -> dict[str, Row]:
    return dict.fromkeys(names.split(), Row(decoder, detail, when, stage))


def _name(position: int) -> Place:
    return Place(position, last=Last.NAME)


def _name_at(position: int) -> Place:
    return Place(position + 1, position, Last.NAME)


_PATH = Place(0)
_LINK_ITSELF = Place(0, last=Last.KEEP)
_DESCRIPTOR = Place(directory=0)
_AT = Place(1, 0)
_VFORK = libc.CLONE_VM | libc.CLONE_VFORK
_MORE_THAN_A_FORK = When(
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
_REACHES_FILES = Unsupported("it reaches files with no open to observe")

ROWS: dict[str, Row] = {
    # Opening
    **_rows("open", Open(_PATH, flags=1)),
    **_rows("openat", Open(_AT, flags=2)),
    **_rows("openat2", Open(_AT, how=2)),
    **_rows("creat", Open(_PATH)),
    **_rows("close", Close(0), stage=Stage.EVERYTHING),
    **_rows("dup2 dup3", Close(1), stage=Stage.EVERYTHING),
    **_rows("close_range", Close(0, last=1), stage=Stage.EVERYTHING),
    # Names
    **_rows("mkdir", Make(Operation.MKDIR, _name(0))),
    **_rows("mkdirat", Make(Operation.MKDIR, _name_at(0))),
    **_rows("mknod", Make(Operation.CREATE, _name(0))),
    **_rows("mknodat", Make(Operation.CREATE, _name_at(0))),
    **_rows("symlink", Make(Operation.SYMLINK, _name(1), text=0)),
    **_rows("symlinkat", Make(Operation.SYMLINK, _name_at(1), text=0)),
    **_rows("unlink rmdir", Remove(_name(0))),
    **_rows("unlinkat", Remove(_name_at(0))),
    **_rows("link", Link(_LINK_ITSELF, _name(1))),
    **_rows("linkat", Link(Place(1, 0, Last.KEEP, flags=4), _name_at(2))),
    **_rows("rename", Rename(_name(0), _name(1))),
    **_rows("renameat", Rename(_name_at(0), _name_at(2))),
    **_rows("renameat2", Rename(_name_at(0), _name_at(2), flags=4)),
    # Changes with no open
    **_rows("truncate", Truncate(_PATH, length=1)),
    **_rows("ftruncate", Truncate(_DESCRIPTOR, length=1)),
    **_rows("fallocate", allocate),
    **_rows("chmod chown utime utimes setxattr removexattr", Restyle(_PATH)),
    **_rows("lchown lsetxattr lremovexattr", Restyle(_LINK_ITSELF)),
    **_rows("fchmod fchown fsetxattr fremovexattr", Restyle(_DESCRIPTOR)),
    **_rows("fchmodat", Restyle(_AT)),
    **_rows("futimesat", Restyle(Place(1, 0, name_is_optional=True))),
    **_rows("utimensat", Restyle(Place(1, 0, flags=3, name_is_optional=True))),
    **_rows("setxattrat removexattrat", Restyle(Place(1, 0, flags=2))),
    **_rows("fchmodat2", Restyle(Place(1, 0, flags=3))),
    **_rows("fchownat file_setattr", Restyle(Place(1, 0, flags=4))),
    **_rows("ioctl", read_write.control, when=When(1, _TERMINAL_AND_SOCKET_IOCTLS, 0xFF00, negate=True)),
    # Mappings and programs
    **_rows("mmap", mappings.map_file, when=When(3, (0,), mmap.MAP_ANONYMOUS)),
    **_rows("mprotect pkey_mprotect", mappings.protect, when=When.any_bit(2), stage=Stage.EVERYTHING),
    **_rows("execve", Execute(_PATH)),
    **_rows("execveat", Execute(Place(1, 0, flags=4))),
    **_rows("clone", namespaces.clone, when=_MORE_THAN_A_FORK),
    # Sandboxes of the candidate's own
    **_rows("seccomp", namespaces.seccomp, when=When(0, (SET_MODE_FILTER,))),
    **_rows("prctl", namespaces.prctl, when=When(0, _HARMLESS_PRCTLS, negate=True)),
    **_rows("unshare", namespaces.rearrange, when=When.any_bit(0, libc.CLONE_NEWNS | _UNSHARE_EMPTY_MNTNS)),
    **_rows(
        "mount umount2 pivot_root chroot fchroot open_tree move_mount mount_setattr", namespaces.rearrange
    ),
    **_rows("sethostname setdomainname", namespaces.name_host),
    # The network
    **_rows("connect", network.connect),
    **_rows("bind", network.bind),
    **_rows("listen", network.listen),
    **_rows("sendto", network.send_to, when=When.any_bit(5)),
    **_rows("sendmsg", network.SendMessages()),
    **_rows("sendmmsg", network.SendMessages(count=2)),
    # Bytes
    **_rows("read readv pread64 preadv preadv2", Transfer(source=0), Detail.IO, stage=Stage.READING),
    **_rows("write writev pwrite64 pwritev pwritev2", Transfer(sink=0), Detail.IO, stage=Stage.WRITING),
    **_rows("sendfile", Transfer(source=1, sink=0), Detail.IO, stage=Stage.READING),
    **_rows("splice copy_file_range", Transfer(source=0, sink=2), Detail.IO, stage=Stage.READING),
    **_rows("recvmsg recvmmsg", read_write.receive, Detail.IO),
    # Metadata
    **_rows("stat access statfs chdir getxattr listxattr", Look(_PATH), Detail.ALL),
    **_rows("lstat readlink lgetxattr llistxattr", Look(_LINK_ITSELF), Detail.ALL),
    **_rows("fstat fstatfs fchdir getdents getdents64 fgetxattr flistxattr", Look(_DESCRIPTOR), Detail.ALL),
    **_rows("faccessat", Look(_AT), Detail.ALL),
    **_rows("statx getxattrat listxattrat", Look(Place(1, 0, flags=2)), Detail.ALL),
    **_rows("newfstatat faccessat2", Look(Place(1, 0, flags=3)), Detail.ALL),
    **_rows("file_getattr", Look(Place(1, 0, flags=4)), Detail.ALL),
    **_rows("readlinkat", Look(Place(1, 0, Last.KEEP, name_is_optional=True)), Detail.ALL),
    **_rows("name_to_handle_at", Look(Place(1, 0, Last.KEEP, flags=4)), Detail.ALL),
    **_rows("inotify_add_watch", watch, Detail.ALL),
    # Refused
    **_rows("io_uring_setup", Refuse("io_uring works on files with no system call to observe")),
    **_rows("add_key request_key keyctl", Refuse("the kernel's keyrings hold secrets that no policy covers")),
    **_rows("fsopen open_tree_attr", Refuse("`mount` does the same, and names the file system in one call")),
    # Unsupported
    **_rows("setns", Unsupported("in a namespace that others made, names and addresses mean something else")),
    **_rows(
        "process_vm_readv process_vm_writev",
        unsupported.ReachMemory("it reaches the memory of another process"),
    ),
    **_rows("ptrace pidfd_getfd", Unsupported("it reaches into another process")),
    **_rows("userfaultfd", unsupported.USERFAULTFD),
    **_rows("fcntl", unsupported.UNKNOWN_REQUEST, when=When(1, KNOWN_FCNTLS, negate=True)),
    **_rows(
        "socket",
        Unsupported("SCTP can connect with no call that names an address"),
        when=When(2, (socket.IPPROTO_SCTP,)),
    ),
    **_rows(
        "io_submit io_uring_enter io_uring_register",
        Unsupported("it works on files with no system call to observe"),
    ),
    **_rows("fanotify_init fanotify_mark uselib acct swapon swapoff quotactl quotactl_fd", _REACHES_FILES),
    **_rows(
        "open_by_handle_at",
        _REACHES_FILES,
        when=When(0, tuple(root & 0xFFFFFFFF for root in PROCESS_HANDLE_ROOTS), negate=True),
    ),
    **_rows("fsconfig fsmount fspick", Unsupported("it sets up a file system in steps")),
    **_rows(
        """bpf perf_event_open init_module finit_module delete_module kexec_load kexec_file_load reboot iopl
        ioperm syslog settimeofday clock_settime vhangup lookup_dcookie lsm_set_self_attr""",
        Unsupported("it reaches into the kernel or changes the whole system"),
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


def rows(architecture: Architecture) -> dict[str, Row]:
    return {name: row for name, row in ROWS.items() if name in architecture.numbers}
