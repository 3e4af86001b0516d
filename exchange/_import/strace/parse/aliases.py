"""Maps the other names that a syscall can have in a log to the name that the decoder table uses."""

_NEW_CALLS = """cachestat fchmodat2 map_shadow_stack futex_wake futex_wait futex_requeue statmount listmount
lsm_get_self_attr lsm_set_self_attr lsm_list_modules mseal setxattrat getxattrat listxattrat removexattrat
open_tree_attr file_getattr file_setattr listns rseq_slice_yield fchroot""".split()
_WITH_32 = """chown fchown lchown getuid getgid geteuid getegid getresuid getresgid getgroups setuid setgid
setreuid setregid setresuid setresgid setgroups setfsuid setfsgid""".split()
_WITH_64 = """stat lstat fstat statfs fstatfs fcntl truncate ftruncate sendfile clock_gettime timer_gettime
timer_settime timerfd_gettime timerfd_settime""".split()
_WITH_TIME64 = """clock_getres clock_nanosleep futex ppoll pselect6 recvmmsg rt_sigtimedwait semtimedop
utimensat""".split()

ALIASES = {
    # strace prints the number of a syscall that is newer than itself. 451 and up came after Linux 6.0.
    **{f"syscall_{number:#x}": name for number, name in enumerate(_NEW_CALLS, 451)},
    "syscall_0x14e": "rseq",
    "syscall_0x14f": "uretprobe",
    "syscall_0x150": "uprobe",
    # Names that old versions of strace use
    "_exit": "exit",
    "pread": "pread64",
    "pwrite": "pwrite64",
    # 32-bit programs. strace joins the halves of a 64-bit argument, so the positions are the same.
    **{f"{name}32": name for name in _WITH_32},
    **{f"{name}64": name for name in _WITH_64},
    **{f"{name}_time64": name for name in _WITH_TIME64},
    "_llseek": "lseek",
    "_newselect": "select",
    "fadvise64_64": "fadvise64",
    "fstatat64": "newfstatat",
    "mmap2": "mmap",
    "recv": "recvfrom",
    "set_tls": "set_thread_area",
    "sigaction": "rt_sigaction",
    "signal": "rt_sigaction",
    "sigprocmask": "rt_sigprocmask",
    "sigreturn": "rt_sigreturn",
    "ugetrlimit": "getrlimit",
    "waitpid": "wait4",
}
