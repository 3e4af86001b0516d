"""Reports what an `execve` runs without naming it: the target of a symlink, and a script's interpreter.

Each is reported once a later line reveals it, such as the interpreter's read of the `#!` line.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from tracewake.exchange._import.strace.model.fs_model import FileNode, NameNode
from tracewake.exchange._import.strace.model.tasks import LoggedProcess
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.processes import only_checks
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.syscalls import FollowMode
from tracewake.records._support.text import short

_SHEBANG = re.compile(rb"#![ \t]*([^ \t\n\0]+)[ \t\n\0]")
_SHEBANG_BYTES = 256
_MAX_INTERPRETERS = 5
_STARTS = (b'"#!', rb'"\x23\x21')


class _PendingExec(NamedTuple):
    call: LoggedSyscall
    name: NameNode
    file: FileNode
    folder: NameNode | None
    """The working directory, which a relative interpreter path starts from."""
    depth: int = 0


class InterpreterTracker:
    def __init__(self) -> None:
        self._pending: dict[FileNode, _PendingExec] = {}
        """The first exec of each program whose `#!` line, if it has one, the log has not shown yet."""
        self._started: dict[LoggedProcess, list[FileNode]] = {}

    def feed(self, call: LoggedSyscall) -> None:
        """Look for an exec, or for a `#!` line that is read or written. Runs after the syscall's decoder."""
        process = call.task.process
        if not call.succeeded:
            return
        if call.name.startswith("execve") and process.executable and not only_checks(call):
            run = _PendingExec(call, process.executable, process.executable.file, call.task.cwd.name)
            if run.file.head:
                self._interpret(run, run.file.head)
            else:
                self._wait(run)
        elif call.name in ("read", "pread64", "write") and call.argument(1).startswith(_STARTS):
            with suppress(NotInLogError):
                self._saw_head(call)

    def end(self, process: LoggedProcess) -> None:
        """Report the process's execs of known symlinks before its exit. The rest wait for the log's end."""
        for file in self._started.get(process, ()):
            if (file.text or file.leads_to) and file in self._pending:
                self._finish_exec(file)
        self._started.pop(process, None)

    def finish(self) -> None:
        while self._pending:
            for file in list(self._pending):
                self._finish_exec(file)

    def _finish_exec(self, file: FileNode) -> None:
        run = self._pending.pop(file)
        try:
            if not run.call.import_context.is_runtime(run.name.path):
                self._resolve_again(run)
        except NotInLogError as error:
            run.call.explain_gap(str(error))

    def _wait(self, run: _PendingExec) -> None:
        if self._pending.setdefault(run.file, run) is run:
            self._started.setdefault(run.call.task.process, []).append(run.file)

    def _saw_head(self, call: LoggedSyscall) -> None:
        if name := call.resolver.descriptor(arguments.descriptor(call.argument(0))).name:
            name.file.head = b"".join(arguments.strings(call.argument(1)))[:_SHEBANG_BYTES]
            if call.name != "write" and (run := self._pending.pop(name.file, None)):
                self._interpret(run, name.file.head)

    def _interpret(self, run: _PendingExec, head: bytes) -> None:
        call = run.call
        if head.endswith(b"...") and not _SHEBANG.match(head):
            whole = _on_disk(run)
            head = whole if whole.startswith(head.removesuffix(b"...")) else head
        named = _SHEBANG.match(head if head.endswith(b"...") else head + b"\n")
        start = call.names.root if named and named[1].startswith(b"/") else run.folder
        if not (named and start) or run.depth >= _MAX_INTERPRETERS:
            _lacks_interpreter(run)
            return
        interpreter = call.resolver.resolve(start, named[1], FollowMode.FOLLOW)
        call.report(Operation.EXECUTE, interpreter, interpreter=True)
        if name := interpreter.name:
            self._wait(run._replace(name=name, file=name.file, depth=run.depth + 1))

    def _resolve_again(self, run: _PendingExec) -> None:
        call = run.call
        if run.name.file is not run.file or call.names.lookup(run.name.path).file is not run.file:
            call.import_context.assumptions.assume_no_symlink(run.name, call.source)
            return
        real = call.resolver.resolve(call.names.root, run.name.path, FollowMode.FOLLOW)
        call.note_resolution(real)
        if real.name and real.name.file is not run.file:
            call.report(Operation.EXECUTE, real)
            run = run._replace(name=real.name, file=real.name.file)
        if run.file.head:
            self._interpret(run, run.file.head)
        elif _on_disk(run).startswith(b"#!"):
            _lacks_interpreter(run)


def _on_disk(run: _PendingExec) -> bytes:
    disk = run.call.import_context.assumptions.disk
    return disk.head(run.name, _SHEBANG_BYTES) if disk else b""


def _lacks_interpreter(run: _PendingExec) -> None:
    script = short(run.name.path, run.call.import_context.workspace)
    run.call.gap(f"{script} seems to be a script, and the log does not show its interpreter")
