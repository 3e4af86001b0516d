"""The main pass over a log: passes each syscall to its decoder, and reports what is missing as gaps."""

import re
from collections.abc import Iterator

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.checks.filtered_log import FilteredLogCheck
from tracewake.exchange._import.strace.model import tasks
from tracewake.exchange._import.strace.model.assumptions import FILTERED
from tracewake.exchange._import.strace.model.context import ImportContext, LogContext
from tracewake.exchange._import.strace.model.ff_order import CrossProcessOrder
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.tasks import LoggedProcess, LoggedTask
from tracewake.exchange._import.strace.parse.arguments import NotInLogError, ParsedSyscall
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.unfinished import LogEntry, ProcessExit, read_entries
from tracewake.exchange._import.strace.syscalls import table
from tracewake.exchange._import.strace.syscalls.exec import InterpreterTracker
from tracewake.exchange._import.strace.syscalls.syscall import EmptyPathError, LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.events import Extra, LogPosition

_BAD_ARGUMENTS = ("EBADF", "EFAULT", "EINVAL", "ENAMETOOLONG", "ENOSYS", "ENOTSOCK", "EAFNOSUPPORT")
"""Errors that mean the kernel rejected the arguments. The syscall reached nothing, so there is no gap."""
_SIGNALS = (
    """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS RTMIN""".split()
    + [f"RT_{n}" for n in range(1, 33)]
)
_SIGNAL_NUMBERS = {f"SIG{name}": number for number, name in enumerate(_SIGNALS, 1)}
"""Linux's signal numbers. The `signal` module would give those of the system that runs the import."""
_RAW = re.compile(rb"0|0x[0-9a-f]+")
_POINTER = re.compile(rb"0x[0-9a-f]{6,}")


def _advice(call: ParsedSyscall) -> str:
    """Return a hint that names the strace option which may have hidden the syscall's arguments."""
    if all(map(_RAW.fullmatch, call.arguments)):
        return "; -e raw= hides that, as does a strace that is older than the call"
    takes_struct = call.name.startswith(("clone3", "connect", "bind", "send"))
    if takes_struct and any(map(_POINTER.fullmatch, call.arguments)):
        return "; -e verbose= can hide that"
    return ""


class LogReplay:
    def __init__(self, import_context: ImportContext, log: StraceLog, root: int, cwd: bytes | None) -> None:
        self.exit_code: int | None = None
        self._context = LogContext(import_context, log, None if log.ordered else CrossProcessOrder())
        self._sink = import_context.sink
        self._root, self._cwd = root, cwd
        self._first: LoggedProcess | None = None
        self._first_program: NameNode | None = None
        self._filter_check = FilteredLogCheck()
        self._programs = InterpreterTracker()

    def entries(self) -> Iterator[LogEntry]:
        return read_entries(self._context.log, self._root)

    def take(self, entry: LogEntry) -> None:
        if isinstance(entry.what, str):
            self._sink.gap(entry.what, entry.source)
            return
        task = self._context.tasks.get(entry.tid) or self._unknown_task(entry)
        task.followed, task.last_line = True, entry.source
        if isinstance(entry.what, ProcessExit):
            self._end(task, entry.what)
        else:
            self._call(task, entry.what, entry.source)
            self._first_program = self._first_program or task.process.executable

    def finish(self) -> None:
        context = self._context
        self._programs.finish()
        for file in context.log.files.values():
            if file.cut_off:
                self._sink.gap(f"{file.name} is cut off: its gzip stream stops short", None)
        for task in context.tasks.values():
            if context.log.quiet and task.process.exiting and task.followed:
                continue
            kind = "process" if task.tid == task.process.pid else "thread"
            who = f"{kind} {task.tid}" if task.tid else "the first process"
            causes = "it is cut off, strace detached, or -e signal= hid a kill"
            stopped = f"the log stops before {who} ends; {causes}"
            reason = stopped if task.followed else f"{who} was not followed; use strace -f"
            self._sink.gap(reason, task.last_line, task.process)
        if self._first is None:
            self._sink.gap(f"{context.log.name} holds no call", None)
        elif self._first.ended:
            disk = context.import_context.assumptions.disk
            for sign in self._filter_check.signs(self._first_program, disk):
                self._sink.gap(f"{FILTERED}: {sign}", None)

    def _unknown_task(self, entry: LogEntry) -> LoggedTask:
        """Add a task that no fork or clone has created. For any but the log's first task, this is a gap."""
        process = LoggedProcess(entry.tid, b"?")
        task = LoggedTask(entry.tid, process, tasks.FdTable({}), tasks.WorkingDirectory(None), entry.source)
        task.cost = limits.TASK_ITEMS
        self._context.live.take(task.cost)
        self._context.tasks[entry.tid] = task
        if self._first:
            hint = "; with strace -A, a file can hold two runs" if self._first.ended else ""
            reason = f"the log does not show how process {entry.tid} began{hint}"
            self._sink.gap(reason, entry.source, task.process)
            return task
        self._first, task.descriptors = task.process, tasks.standard_streams()
        if self._cwd:
            task.cwd.name = self._context.import_context.names.lookup(self._cwd)
            self._context.import_context.names.found(task.cwd.name)
            task.cwd.name.file.directory = True
        if isinstance(entry.what, ParsedSyscall) and entry.what.name == "execve":
            task.process.program = b"strace"
        else:
            reason = f"the log does not start with the program: strace -p came later, or {FILTERED}"
            self._sink.gap(reason, entry.source, task.process)
        return task

    def _call(self, task: LoggedTask, parsed: ParsedSyscall, source: LogPosition) -> None:
        self._filter_check.feed(parsed)
        if parsed.name in table.IGNORED or parsed.name in table.UNREAD_SYSCALLS:
            return
        call = LoggedSyscall(self._context, task, parsed, source)
        try:
            if parsed.injected:
                call.explain_gap("strace made up its result")
            elif decoder := table.ROWS.get(parsed.name):
                decoder(call)
                self._programs.feed(call)
            elif parsed.errno is None:
                call.explain_gap("a log does not show what that does")
        except NotInLogError as error:
            rejected = parsed.errno in _BAD_ARGUMENTS or (parsed.errno and isinstance(error, EmptyPathError))
            if not rejected:
                call.explain_gap(f"{error}{_advice(parsed)}")

    def _end(self, task: LoggedTask, ending: ProcessExit) -> None:
        context, process = self._context, task.process
        del context.tasks[task.tid]
        context.live.give(task.cost)
        task.ended = True
        is_last = task.tid == process.pid or (context.log.quiet and process.exiting)
        if process.ended or not is_last or ending == ProcessExit():
            return
        process.ended = True
        self._programs.end(process)
        extra = Extra(status=ending.status, signal=ending.signal)
        self._sink.event(process, task.last_line, "exit", Operation.EXIT, extra=extra)
        if not (ending.signal or process.called_exit):
            self._sink.gap(f"{FILTERED}: a process ends with no call of exit", task.last_line, process)
        if process is self._first:
            self.exit_code = 128 + _SIGNAL_NUMBERS.get(ending.signal, 0) if ending.signal else ending.status
