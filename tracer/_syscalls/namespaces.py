"""Syscalls that start threads or build a nested sandbox. They change how the observer traces."""

import errno
import os
from contextlib import suppress

from tracewake.records._support.text import decode
from tracewake.tracer._fs.membership import has_own_namespace
from tracewake.tracer._fs.mountinfo import SUPPORTED_KINDS, MountTranslator
from tracewake.tracer._fs.resolver_nested import NestedPathResolver
from tracewake.tracer._kernel import libc, ptrace
from tracewake.tracer._kernel.mount_table import own_table
from tracewake.tracer._kernel.seccomp import FLAG_NEW_LISTENER
from tracewake.tracer._state.tasks import ExitHandler, FilterStage
from tracewake.tracer._syscalls.syscall import Syscall, SyscallDecoder, succeeded
from tracewake.tracer._syscalls.unsupported import (
    UNKNOWN_REQUEST,
    RefusedSyscall,
    UnsupportedSyscall,
    refuse_if_enforcing,
)

_untraced: SyscallDecoder = RefusedSyscall("a child made with CLONE_UNTRACED could not be followed")
_shared_fds = UnsupportedSyscall("the child shares descriptors and is no thread")
_listener = UnsupportedSyscall("a listener can answer for the kernel, or let a call pass the observer")
_set_mm = UnsupportedSyscall("it changes what the kernel says of a process")
_host_rename = UnsupportedSyscall("it changes a name that the whole system sees")
_MOUNTS_NOTHING_NEW = 0x20 | 0x1000 | 0x2000 | 0xF << 17
"""MS_REMOUNT, MS_BIND, MS_MOVE and the propagation flags, with which `mount` ignores the type."""
_MOUNT_MAGIC = 0xC0ED
"""Old programs put this in the upper half of the flags, and the kernel then discards that half."""


def clone(call: Syscall) -> ExitHandler | None:
    flags = call.arguments[0]
    call.context.cpu_sharing.unpin()
    if flags & libc.CLONE_VM:
        call.task.process.has_own_memory = False
    if flags & libc.CLONE_UNTRACED:
        return _untraced(call)
    if flags & libc.CLONE_NEWNS:
        _mounts(call)
    if flags & libc.CLONE_THREAD or flags & (libc.CLONE_VM | libc.CLONE_VFORK) == libc.CLONE_VM:
        _require_last_stage(call)
    return _shared_fds(call) if flags & (libc.CLONE_FILES | libc.CLONE_THREAD) == libc.CLONE_FILES else None


def seccomp(call: Syscall) -> ExitHandler | None:
    """Decode seccomp or PR_SET_SECCOMP. The third argument is the filter, or null in a feature probe."""
    process = call.task.process
    if call.arguments[2] and _require_last_stage(call) and not process.has_own_filter:
        process.has_own_filter = process.stepped = True
        # With TSYNC the filter applies to all threads. Interrupt them, or stepping would start too late.
        for tid in map(int, os.listdir(f"/proc/{process.pid}/task")):
            if tid != call.task.tid:
                with suppress(ProcessLookupError):
                    ptrace.interrupt(tid)
    return _listener(call) if call.name == "seccomp" and call.arguments[1] & FLAG_NEW_LISTENER else None


def prctl(call: Syscall) -> ExitHandler | None:
    option = call.integer(0)
    if option == libc.PR_SET_SECCOMP:
        return seccomp(call)
    if option == libc.PR_SET_MM:
        return _set_mm(call)
    if option != libc.PR_SET_DUMPABLE:
        return UNKNOWN_REQUEST(call)
    if not call.arguments[1] and call.context.is_host and os.geteuid():
        # Fake PR_SET_DUMPABLE 0: an unprivileged observer could no longer read the memory or the fds.
        ptrace.skip_call(call.task.tid, 0)
    return None


def change_mounts(call: Syscall) -> ExitHandler:
    """Decode a syscall that changes how paths resolve: mount, unshare, chroot and the like."""
    if call.enforcer and (kind := _new_type(call)) and kind not in SUPPORTED_KINDS:
        reason = f"a file system of type {decode(kind):.40} reaches files with no open to observe"
        refuse_if_enforcing(call, errno.EPERM, reason)
    call.exclusive = True
    mounts = _mounts(call)
    devices = mounts.read_mounts(call.task)
    # No mount propagates out of a nested user namespace, so a change there is another program's, such as
    # a container engine's.
    before = None if has_own_namespace(call.task, "user") else own_table()

    def finish(result: int | None) -> None:
        if result is None or succeeded(result):
            mounts.changed()
            if before and own_table() != before:
                call.gap(f"used {call.name} on the mounts that it shares with the observer")
            elif kind := mounts.new_unsupported_type(call.task, devices):
                call.gap(f"mounted a file system of type {kind}, which reaches files with no open to observe")

    return finish


def _new_type(call: Syscall) -> bytes | None:
    """Return the type of the new file system, if the syscall mounts one."""
    flags = call.arguments[3] & 0xFFFFFFFF
    flags &= 0xFFFF if flags >> 16 == _MOUNT_MAGIC else flags
    is_new = call.name == "mount" and call.arguments[2] and not flags & _MOUNTS_NOTHING_NEW
    return call.string(2) if is_new else None


def set_host_name(call: Syscall) -> ExitHandler | None:
    return None if has_own_namespace(call.task, "uts") else _host_rename(call)


def is_building_sandbox(call: Syscall) -> bool:
    """Whether the tracee may mount in a mount namespace of its own, as bubblewrap may before its exec."""
    return call.context.resolver.is_nested and has_own_namespace(call.task, "mnt") and call.task.may_mount()


def expected_placeholder(call: Syscall) -> int | None:
    """At the entry, return what `mark_placeholder` will return for the file that the syscall creates."""
    return call.context.event_buffer.next_seq if is_building_sandbox(call) else None


def mark_placeholder(call: Syscall, made: os.stat_result) -> int | None:
    """Mark a new file that a nested sandbox may use as a mount point, and return the next event's number."""
    if not is_building_sandbox(call) or (history := call.context.inodes.find(made)) is None:
        return None
    history.placeholder = call.context.event_buffer.next_seq
    return history.placeholder


def _require_last_stage(call: Syscall) -> bool:
    """Require the last filter stage. Return False if the syscall will restart after an injection."""
    process = call.task.process
    process.require_stage(FilterStage.EVERYTHING)
    return process.stage is FilterStage.EVERYTHING


def _mounts(call: Syscall) -> MountTranslator:
    """Switch to the nested resolver for the rest of the run: any path or fd may now use a new mount."""
    context = call.context
    if not isinstance(context.resolver, NestedPathResolver):
        context.resolver = NestedPathResolver(context.resolver)
        if context.known_results:
            context.known_results.forget_opens()
    return context.resolver.mounts
