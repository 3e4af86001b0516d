"""What the tracer and the strace importer both know about syscalls, as plain data that loads on any system.

Each table maps a syscall's name to the positions of its arguments, which count from 0. The tracer and the
importer each build their decoders from the tables, in their own `table.py`.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from tracewake.records._format.events import Operation

T = TypeVar("T")


class FollowMode(Enum):
    """What to do if the last component of a path is a symlink."""

    FOLLOW = "follow"
    KEEP = "keep"
    """Stop at the symlink, as O_NOFOLLOW does, unless the path ends with a slash."""
    NAME = "name"
    """Always stop at the symlink: the syscall acts on the directory entry, as unlink and mkdir do."""


class PathArg(Struct, frozen=True):
    """Which arguments of a syscall identify a file. Each number is the position of an argument."""

    name: int | None = None
    directory: int | None = None
    """The fd that a relative path starts from. With no `name`, the fd of the file itself."""
    last: FollowMode = FollowMode.FOLLOW
    flags: int | None = None
    """The argument with AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW and AT_EMPTY_PATH."""
    name_is_optional: bool = False
    """A null or empty path means the fd's own file, even without AT_EMPTY_PATH."""


def by_syscall(groups: Mapping[str, T]) -> dict[str, T]:
    """Split keys such as "unlink rmdir", so that each syscall has its own entry."""
    return {name: value for names, value in groups.items() for name in names.split()}


def _entry(position: int) -> PathArg:
    return PathArg(position, last=FollowMode.NAME)


def _entry_at(position: int) -> PathArg:
    return PathArg(position + 1, position, FollowMode.NAME)


PATH = PathArg(0)
FD = PathArg(directory=0)
AT_PATH = PathArg(1, 0)
_SYMLINK_ITSELF = PathArg(0, last=FollowMode.KEEP)

OPEN = {"open": (PATH, 1), "openat": (AT_PATH, 2), "creat": (PATH, None)}
"""The file and the open flags. openat2 is left out: its flags are in a struct, which only strace unpacks."""

MAKE_NAME = {
    "mkdir": (Operation.MKDIR, _entry(0), None),
    "mkdirat": (Operation.MKDIR, _entry_at(0), None),
    "mknod": (Operation.CREATE, _entry(0), None),
    "mknodat": (Operation.CREATE, _entry_at(0), None),
    "symlink": (Operation.SYMLINK, _entry(1), 0),
    "symlinkat": (Operation.SYMLINK, _entry_at(1), 0),
}
"""The operation to report, the new name, and a symlink's target."""

REMOVE_NAME = {"unlink": _entry(0), "rmdir": _entry(0), "unlinkat": _entry_at(0)}

LINK = {
    "link": (_SYMLINK_ITSELF, _entry(1)),
    "linkat": (PathArg(1, 0, FollowMode.KEEP, flags=4), _entry_at(2)),
}
"""The existing file and its new name."""

RENAME = {
    "rename": (_entry(0), _entry(1), None),
    "renameat": (_entry_at(0), _entry_at(2), None),
    "renameat2": (_entry_at(0), _entry_at(2), 4),
}
"""The old name, the new name and the RENAME_* flags."""

TRUNCATE = {"truncate": PATH, "ftruncate": FD}

EXECUTE = {"execve": PATH, "execveat": PathArg(1, 0, flags=4)}

WRITE_METADATA = by_syscall(
    {
        "chmod chown utime utimes setxattr removexattr": PATH,
        "lchown lsetxattr lremovexattr": _SYMLINK_ITSELF,
        "fchmod fchown fsetxattr fremovexattr": FD,
        "fchmodat": AT_PATH,
        "futimesat": PathArg(1, 0, name_is_optional=True),
        "utimensat": PathArg(1, 0, flags=3, name_is_optional=True),
        "setxattrat removexattrat": PathArg(1, 0, flags=2),
        "fchmodat2": PathArg(1, 0, flags=3),
        "fchownat file_setattr": PathArg(1, 0, flags=4),
    }
)

READ_METADATA = by_syscall(
    {
        "stat access statfs chdir getxattr listxattr": PATH,
        "lstat readlink lgetxattr llistxattr": _SYMLINK_ITSELF,
        "fstat fstatfs fchdir getdents getdents64 fgetxattr flistxattr": FD,
        "faccessat": AT_PATH,
        "statx getxattrat listxattrat": PathArg(1, 0, flags=2),
        "newfstatat faccessat2": PathArg(1, 0, flags=3),
        "file_getattr": PathArg(1, 0, flags=4),
        "readlinkat": PathArg(1, 0, FollowMode.KEEP, name_is_optional=True),
        "name_to_handle_at": PathArg(1, 0, FollowMode.KEEP, flags=4),
    }
)

TRANSFER: dict[str, tuple[int | None, int | None]] = by_syscall(
    {
        "read readv pread64 preadv preadv2": (0, None),
        "write writev pwrite64 pwritev pwritev2": (None, 0),
        "sendfile": (1, 0),
        "splice copy_file_range": (0, 2),
    }
)
"""The fd that is read and the fd that is written."""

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
"""Syscalls that reach no file and no address that an earlier syscall has not already shown."""

_FD_OPERATIONS = frozenset({Operation.READ, Operation.WRITE})


class NameHistory(Protocol):
    """How a file's names have changed during the run."""

    origins: tuple[bytes, ...]
    """The names that the file had before the run. For one made during the run, the name first linked from."""
    made: bool
    linked: bool
    moved: bool


def apply_name_history(
    history: NameHistory, path: bytes, operation: Operation
) -> tuple[bytes, dict[str, Any]]:
    """Return the path to report for an access through `path`, and the event's `via`, `origins` and `moved`.

    Without them, a hard link or a rename would hide a forbidden file behind an allowed name.
    """
    extra: dict[str, Any] = {}
    if history.linked and history.origins and path not in history.origins:
        extra["via"], path = path, history.origins[0]
    if not history.made and (origins := tuple(name for name in history.origins if name != path)):
        extra["origins"] = origins
    if history.moved and operation in _FD_OPERATIONS:
        extra["moved"] = True
    return path, extra
