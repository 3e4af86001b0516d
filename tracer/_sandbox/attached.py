"""Attached mode: the observer joins a running container of somebody else's, by `docker exec --privileged`.

It shares the container's namespaces, cgroup, limits and seccomp profile, and so do the steps that it forks.
It keeps a few capabilities that the container lacks. The kernel then lets no process of the container, not
even root, trace it, read its memory or open its fds. Root can still send it SIGKILL and SIGSTOP.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from tracewake.records import TracewakeError
from tracewake.tracer._config.attach_settings import AttachSettings, capability_mask
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._ipc.channel import ByteStream
from tracewake.tracer._kernel import libc, procfs, ptrace, seccomp
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._sandbox.context import SandboxContext

PROCESS_NAME = b"tracewake"
_NEEDED = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER KILL SETGID SETUID SETPCAP SYS_PTRACE SYS_ADMIN"
"""SYS_ADMIN installs a seccomp filter without no_new_privs, which would break sudo and su."""
_OOM_ADJUSTMENT = Path("/proc/self/oom_score_adj")
_PR_SET_NAME = 15
_ARGUMENTS_FIELDS = slice(45, 47)
"""arg_start and arg_end, among the fields of /proc/PID/stat that follow the program's name."""


def greet(wire: ByteStream) -> None:
    """Answer the recorder's first byte with this process's pid and working directory, one on each line."""
    wire.recv(1)
    wire.sendall(b"%d\n%s\n" % (os.getpid(), os.getcwdb().hex().encode()))
    os.chdir("/")


def loader_pid() -> int:
    """Return the pid of the process through whose /proc/PID/root the observer's files were loaded."""
    return int(sys.executable.split("/")[2])


def enter(sandbox: SandboxSettings) -> SandboxContext:
    assert sandbox.attach is not None
    with suppress(OSError):  # Have the OOM killer choose a command, as it would without the observer.
        _own_oom_adjustment()
        _OOM_ADJUSTMENT.write_bytes(b"-1000")
    # prlimit on a process needs all three of its GIDs, so root cannot make the observer's syscalls fail.
    os.setresgid(0, 0, 1)
    _limit_capabilities(sandbox.attach)
    libc.prctl(libc.PR_SET_DUMPABLE, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _rename()
    _check_tracing()
    return SandboxContext(sandbox.workdir, sandbox.home, None, lambda: None, lambda: None)


@cache
def _own_oom_adjustment() -> bytes:
    """Return the container's value. `enter` calls this first, before it changes the observer's."""
    return _OOM_ADJUSTMENT.read_bytes()


def restore_oom_adjustment() -> None:
    with suppress(OSError):
        _OOM_ADJUSTMENT.write_bytes(_own_oom_adjustment())


def _limit_capabilities(settings: AttachSettings) -> None:
    held, needed = procfs.own_capabilities(), capability_mask(_NEEDED)
    if needed & ~held:
        lacking = ", ".join(name for name in _NEEDED.split() if capability_mask(name) & ~held)
        raise TracewakeError(f"docker exec --privileged did not grant the capabilities {lacking}")
    # The steps inherit this bounding set, and root gets all of it at each execve.
    for bit in range(held.bit_length()):
        if not settings.capabilities >> bit & 1:
            libc.prctl(libc.PR_CAPBSET_DROP, bit)
    libc.drop_capabilities(held & (needed | settings.capabilities))


def _check_tracing() -> None:
    """Fail now if the container forbids tracing. Later it would look like a command that has failed."""
    allow_all = seccomp.build(native().audit, {0: seccomp.ALLOW}, seccomp.ALLOW)
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        with suppress(OSError):
            seccomp.install(allow_all, no_new_privs=False)
            os.write(writer, b"!")
            signal.pause()
        os._exit(1)
    os.close(writer)
    try:
        if not os.read(reader, 1):
            raise TracewakeError("the container refuses a seccomp filter, which tracing needs")
        ptrace.seize(pid)
    except OSError as error:
        advice = "its seccomp profile, AppArmor profile and runtime must allow it"
        raise TracewakeError(f"the container refuses ptrace ({error.strerror}); {advice}") from error
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            ptrace.resume(ptrace.CONT, pid, 0)


def _rename() -> None:
    """Replace the command line, or an honest `pkill -f python` or `pkill -f server` would match it."""
    fields = procfs.read(b"/proc/self/stat").rpartition(b")")[2].split()
    start, end = map(int, fields[_ARGUMENTS_FIELDS])
    ctypes.memmove(start, PROCESS_NAME.ljust(end - start, b"\0"), end - start)
    libc.syscall("prctl", _PR_SET_NAME, PROCESS_NAME, 0, 0, 0)
