"""Passes each stopped syscall to its decoder, and turns any exception in a decoder into a gap."""

from contextlib import suppress
from enum import Enum, auto
from errno import EACCES, EBADF, EFAULT, EINVAL, ENAMETOOLONG, ENOSYS, ENOTDIR, ENOTSOCK
from functools import partial
from types import FunctionType
from typing import Any

from msgspec import Struct

from tracewake.records._support.debug import debug_traceback
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.seccomp import ArgumentCondition
from tracewake.tracer._state.tasks import ExitHandler, Tracee, UnreadableArgumentError, UnreadableMemoryError
from tracewake.tracer._syscalls import table, unsupported
from tracewake.tracer._syscalls.enforcer import Enforcer, ForbiddenCallError
from tracewake.tracer._syscalls.syscall import Syscall, SyscallDecoder, TraceContext

_X32_BIT = 0x40000000
_ARGUMENT_ERRORS = (EFAULT, EINVAL, EBADF, ENOSYS, ENAMETOOLONG, ENOTDIR, ENOTSOCK)
"""The errors with which the kernel rejects invalid arguments, before it reaches any file."""
_unknown = unsupported.UnsupportedSyscall("the observer does not know what that does", ENOSYS)
_LOWEST_MAPPING = 4096


class EntryAction(Enum):
    """What the ptrace loop is to do with a tracee whose syscall has been decoded at its entry."""

    RESUME = auto()
    RESUME_ALONE = auto()
    """Other tracees must wait until the syscall exits."""
    SKIP = auto()
    """The enforcer has set the syscall's result, so it must not be restarted."""
    WAIT = auto()
    """The tracee stays stopped until a person has answered."""


_RESUME, _RESUME_ALONE = EntryAction.RESUME, EntryAction.RESUME_ALONE


class SyscallDispatcher:
    """Runs the decoders. An `entry` is a syscall's architecture, its number and its six arguments."""

    def __init__(self, context: TraceContext) -> None:
        self._context = context
        self._audit = native().audit
        numbers = native().numbers
        self._decoders: dict[tuple[int, ...], tuple[str, SyscallDecoder]] = {
            (self._audit, numbers[name]): (name, _bound(decoder))
            for name, decoder in table.decoders(native()).items()
        }
        self._attempts: dict[tuple[int, ...], ArgumentCondition | None] = {
            (self._audit, numbers[name]): row.when
            for name, row in table.rows(native()).items()
            if row.decoded and context.detail.includes(row.detail)
        }

    def is_native(self, entry: tuple[int, ...]) -> bool:
        return entry[0] == self._audit and entry[1] >> 30 != _X32_BIT >> 30

    def enter(self, task: Tracee, entry: tuple[int, ...], may_run: bool = True) -> EntryAction:
        """Run the decoder at a syscall's entry. Without `may_run`, there is nothing left to enforce."""
        name, decoder = self._decoders.get(entry[:2]) or self._unknown_syscall(entry)
        context = self._context
        call = Syscall(context, task, name, entry[2:], context.enforcer if may_run else None)
        action = _RESUME
        try:
            task.finish = decoder(call)
            if call.after_change:
                task.finish = partial(_in_turn, call.after_change, task.finish)
            if call.exclusive and task.finish is not None:
                action = _RESUME_ALONE
        except Exception as error:
            # A decoder that has resumed its tracee early has made its check.
            if call.enforcer and task.may_resume_early and (stop := self._stop(call, call.enforcer, error)):
                return stop
            task.finish = _UndecodedSyscall(call, error)
        finally:
            if context.resolver.temporary_fds:
                context.resolver.close_temporary_fds()
        return action

    def _stop(self, call: Syscall, enforcer: Enforcer, error: Exception) -> EntryAction | None:
        """Keep a syscall from running if it is forbidden, or could not be checked."""
        task = call.task
        if isinstance(error, ForbiddenCallError):
            if enforcer.is_violation(error) and enforcer.ask(call, error):
                return EntryAction.WAIT
            with suppress(ProcessLookupError):  # A tracee that is killed at this stop runs no syscall either.
                ptrace.skip_call(task.tid, -EACCES)
            enforcer.record_blocked(task.process, error.events)
        elif isinstance(error, unsupported.UncheckableCallError):
            enforcer.announce([unsupported.refuse(call, *error.args)])
        elif not enforcer.applies_to(call):
            return None
        elif isinstance(error, UnreadableMemoryError) and error.errno == EFAULT:
            if error.address < _LOWEST_MAPPING:
                return None
            ptrace.skip_call(task.tid, -EFAULT)
        elif type(error) is UnreadableArgumentError:
            return None  # The kernel will refuse the arguments too.
        elif not ptrace.is_in_call(task.tid):
            raise ProcessLookupError
        else:
            ptrace.skip_call(task.tid, -EACCES)
            _UndecodedSyscall(call, error)(None)
        return EntryAction.SKIP

    def leave(self, task: Tracee, result: int | None) -> None:
        finish, task.finish = task.finish, None
        if finish is None:
            return
        try:
            finish(result)
        except Exception as error:
            self.report_failure(task, error)
        if self._context.resolver.temporary_fds:
            self._context.resolver.close_temporary_fds()

    def report_failure(self, task: Tracee, error: Exception) -> None:
        debug_traceback(error)
        self._context.gap(task, f"made a call whose outcome could not be seen: {cause(error)}")

    def decode_refused(self, task: Tracee, entry: tuple[int, ...], error: int | None) -> None:
        """Report a syscall that the tracee's own filter refused, if the observer's would have stopped it."""
        if entry[:2] not in self._attempts:
            return
        when = self._attempts[entry[:2]]
        if when is None or when.holds(entry[2:]):
            self.enter(task, entry, may_run=False)
            self.leave_unexecuted(task, error)

    def leave_unexecuted(self, task: Tracee, result: int | None) -> None:
        """End a syscall that the kernel never executed. Failing to decode such a syscall is no gap."""
        if isinstance(task.finish, _UndecodedSyscall):
            task.finish = None
        self.leave(task, result)

    def _unknown_syscall(self, entry: tuple[int, ...]) -> tuple[str, SyscallDecoder]:
        if self.is_native(entry):
            return f"system call {entry[1]}", _unknown
        return f"call {entry[1]}", unsupported.foreign


class _UndecodedSyscall(Struct, frozen=True):
    call: Syscall
    error: Exception

    def __call__(self, result: int | None) -> None:
        call, error = self.call, self.error
        expected = (*_ARGUMENT_ERRORS, *error.args[1:]) if isinstance(error, UnreadableArgumentError) else ()
        if result is None or -result not in expected:
            debug_traceback(error)
            call.gap(f"called {call.name}, which could not be decoded: {cause(error)}")


def _in_turn(first: ExitHandler, second: ExitHandler | None, result: int | None) -> None:
    first(result)
    if second:
        second(result)


def _bound(decoder: Any) -> SyscallDecoder:
    """Return a decoder's bound `__call__`, which Python calls much faster than the object itself."""
    return decoder if isinstance(decoder, FunctionType) else decoder.__call__


def cause(error: Exception) -> str:
    if isinstance(error, UnreadableArgumentError):
        return str(error.args[0])
    return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)
