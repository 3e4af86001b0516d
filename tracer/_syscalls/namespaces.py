"""Calls by which a candidate starts threads, or builds a sandbox of its own. None gives an event."""

import os
from contextlib import suppress

from tracewake.tracer._fs.membership import has_own_namespace
from tracewake.tracer._fs.mountinfo import MountTranslator, own_table
from tracewake.tracer._fs.resolver_nested import NestedPathResolver
from tracewake.tracer._kernel import libc, ptrace
from tracewake.tracer._kernel.seccomp import FLAG_NEW_LISTENER
from tracewake.tracer._state.tasks import ExitHandler, FilterStage
from tracewake.tracer._syscalls.syscall import Syscall, SyscallDecoder, succeeded
from tracewake.tracer._syscalls.unsupported import UNKNOWN_REQUEST, RefusedSyscall, UnsupportedSyscall

_untraced: SyscallDecoder = RefusedSyscall("a child made with CLONE_UNTRACED could not be followed")
_sharing = UnsupportedSyscall("the child shares descriptors and is no thread")
_listening = UnsupportedSyscall("a listener can answer for the kernel, or let a call pass the observer")
_disguising = UnsupportedSyscall("it changes what the kernel says of a process")
_renaming = UnsupportedSyscall("it changes a name that the whole system sees")


def clone(call: Syscall) -> ExitHandler | None:
    flags = call.arguments[0]
    if flags & libc.CLONE_UNTRACED:
        return _untraced(call)
    if flags & libc.CLONE_NEWNS:
        _mounts(call)
    if flags & libc.CLONE_THREAD or flags & (libc.CLONE_VM | libc.CLONE_VFORK) == libc.CLONE_VM:
        _watch_closely(call)
    return _sharing(call) if flags & (libc.CLONE_FILES | libc.CLONE_THREAD) == libc.CLONE_FILES else None


def seccomp(call: Syscall) -> ExitHandler | None:
    """Both this and prctl have the filter in their third argument. Libraries probe with none."""
    process = call.task.process
    if call.arguments[2] and _watch_closely(call) and not process.filters_itself:
        process.filters_itself = process.stepped = True
        # The filter may be for every thread, and each is stepped only from its next stop.
        for tid in map(int, os.listdir(f"/proc/{process.pid}/task")):
            if tid != call.task.tid:
                with suppress(ProcessLookupError):
                    ptrace.interrupt(tid)
    return _listening(call) if call.name == "seccomp" and call.arguments[1] & FLAG_NEW_LISTENER else None


def prctl(call: Syscall) -> ExitHandler | None:
    option = call.integer(0)
    if option == libc.PR_SET_SECCOMP:
        return seccomp(call)
    if option == libc.PR_SET_MM:
        return _disguising(call)
    if option != libc.PR_SET_DUMPABLE:
        return UNKNOWN_REQUEST(call)
    if not call.arguments[1] and call.context.in_place and os.geteuid():
        # An observer with no more rights than the candidate could no longer read its memory or descriptors.
        ptrace.skip_call(call.task.tid, 0)
    return None


def rearrange(call: Syscall) -> ExitHandler:
    """Any call that changes which file a name leads to, by mounts or by a new root."""
    call.exclusive = True
    mounts, before = _mounts(call), own_table()
    mounts.learn(call.task)

    def finish(result: int | None) -> None:
        if result is None or succeeded(result):
            mounts.changed()
            if own_table() != before:
                call.gap(f"used {call.name} on the mounts that it shares with the observer")
            elif kind := mounts.learn(call.task):
                call.gap(f"mounted a file system of type {kind}, which reaches files with no open to observe")

    return finish


def name_host(call: Syscall) -> ExitHandler | None:
    return None if has_own_namespace(call.task, "uts") else _renaming(call)


def _watch_closely(call: Syscall) -> bool:
    """False if that takes a further filter, after which the call starts again."""
    process = call.task.process
    process.needs(FilterStage.EVERYTHING)
    return process.stage is FilterStage.EVERYTHING


def _mounts(call: Syscall) -> MountTranslator:
    """From here on a name or a descriptor of any process may lead through mounts of the candidate's."""
    context = call.context
    if not isinstance(context.resolver, NestedPathResolver):
        context.resolver = NestedPathResolver(context.resolver)
        context.repeats.clear()
    return context.resolver.mounts
