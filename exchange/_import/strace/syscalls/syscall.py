"""One syscall from the log, with the methods that decoders use to read its arguments and report events."""

from typing import Any

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.model.assumptions import FILTERED
from tracewake.exchange._import.strace.model.context import LogContext
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.resolver import PathResolver, ResolvedFile
from tracewake.exchange._import.strace.model.tasks import LoggedTask, OpenFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import LoggedFd, NotInLogError, ParsedSyscall
from tracewake.records import Operation
from tracewake.records._format.events import NO_EXTRA, Extra, LogPosition
from tracewake.records._format.syscalls import FollowMode, PathArg, apply_name_history
from tracewake.records._support.text import decode

MISSING = ("ENOENT", "ENOTDIR")
_UNORDERED = (
    "files from strace -ff with no -tt do not show whether a name was changed before another task used it"
)


class EmptyPathError(NotInLogError):
    """The arguments identify no file. If the syscall failed, it reached nothing and causes no gap."""


class LoggedSyscall:
    def __init__(
        self, context: LogContext, task: LoggedTask, parsed: ParsedSyscall, source: LogPosition
    ) -> None:
        self.context, self.task, self.parsed, self.source = context, task, parsed, source
        self.name, self.value, self.errno = parsed.name, parsed.value, parsed.errno
        self.import_context, self.names = context.import_context, context.import_context.names
        self.resolver = PathResolver(context, task)

    @property
    def succeeded(self) -> bool:
        return self.value is not None

    def argument(self, position: int) -> bytes:
        if position >= len(self.parsed.arguments):
            raise NotInLogError("the log does not show all its arguments")
        return self.parsed.arguments[position]

    def string(self, position: int) -> bytes:
        text = arguments.whole_string(self.argument(position))
        if len(text) > limits.PATH_BYTES or b"\0" in text:
            raise NotInLogError("the name that it gave is not a path")
        return text

    def returned(self) -> LoggedFd:
        """Parse the return value as an fd."""
        return arguments.descriptor(b"%d%s" % (self.value or 0, self.parsed.label))

    def set_fd(self, number: int, opened: OpenFile | None) -> None:
        if number not in self.task.descriptors.files:
            self.context.live.take(1)
            self.task.cost += 1
        self.task.descriptors.files[number] = opened

    def descriptor(self, position: int) -> OpenFile:
        shown, table = arguments.descriptor(self.argument(position)), self.task.descriptors
        was_closed = shown.number in table.files and table.files[shown.number] is None and not table.shared
        if was_closed and (shown.label or b"").startswith((b"/", b"socket:", b"TCP", b"UDP", b"UNIX")):
            self.gap(f"{FILTERED}: a descriptor is used that no call has opened")
        return self.resolver.descriptor(shown)

    def start(self, path_arg: PathArg) -> NameNode:
        """Return the directory that a relative path starts from."""
        if path_arg.directory is None:
            return self.resolver.cwd()
        if not (name := self.descriptor(path_arg.directory).name):
            raise EmptyPathError("the log does not show the folder that its name starts from")
        return name

    def locate(self, path_arg: PathArg, last: FollowMode | None = None) -> ResolvedFile:
        # strace prints a stat's flags only when the syscall returns, so they may be missing.
        flags = b"".join(self.parsed.arguments[path_arg.flags :][:1]) if path_arg.flags else b""
        may_be_empty = path_arg.name_is_optional or b"AT_EMPTY_PATH" in flags
        if path_arg.name is None or (may_be_empty and self.argument(path_arg.name) in (b"NULL", b'""')):
            return ResolvedFile(self.descriptor(path_arg.directory or 0))
        if not (text := self.string(path_arg.name)):
            raise EmptyPathError("the name that it gave is empty")
        if b"AT_SYMLINK_" in flags:
            last = FollowMode.KEEP if b"AT_SYMLINK_NOFOLLOW" in flags else FollowMode.FOLLOW
        # An absolute path needs no start directory, but a label on AT_FDCWD reveals the working directory.
        tells = path_arg.directory is not None and self.argument(path_arg.directory).startswith(b"AT_FDCWD<")
        start = self.start(path_arg) if tells or not text.startswith(b"/") else self.names.root
        return self.resolver.resolve(start, text, last or path_arg.last)

    def report(
        self,
        operation: Operation,
        file: ResolvedFile,
        target: bytes | None = None,
        count: int | None = None,
        *,
        by_name: bool = False,
        creating: bool = False,
        **extra: Any,
    ) -> None:
        """Write an event about a file's content or attributes, or with `by_name` about its name alone."""
        path = reached = self.resolver.as_self(file.path) if file.path.startswith(b"/proc/") else file.path
        if file.name and not by_name and ((known := file.name.file).linked or known.moved):
            path, facts = apply_name_history(known, path, operation)
            extra |= facts
        if file.links:
            extra["links"] = file.links
        if self.errno is None and not self.succeeded:
            extra["unconfirmed"] = True
        elif self.errno in MISSING and (creating or (target and file.name and file.name.exists)):
            extra["no_probe"] = True
        if operation is not Operation.METADATA:
            self.note_resolution(file, trusting=operation is not Operation.EXECUTE)
            if file.name and not by_name:
                self.import_context.assumptions.assume_one_name(file.name, self.source)
        named = file.named or reached
        self.import_context.sink.event(
            self.task.process,
            self.source,
            self.name,
            operation,
            path,
            Extra(**extra) if extra else NO_EXTRA,
            errno=self.errno,
            named=None if named == path else named,
            target=target,
            bytes=count,
        )

    def note_resolution(self, file: ResolvedFile, *, trusting: bool = True) -> None:
        """Note the assumptions behind a resolved path, and report a gap if another task may have raced it."""
        import_context, order = self.import_context, self.context.order
        if trusting and self.errno not in (*MISSING, "EEXIST"):
            for name in (name for start in file.assumed for name in start.upwards()):
                if not (name.file.not_symlink or import_context.is_runtime(name.path)):
                    import_context.assumptions.assume_no_symlink(name, self.source)
        if order and file.name and not import_context.is_runtime(file.path):
            paths = [*(name.path for name in file.name.upwards()), *(link for link, _ in file.links)]
            if not order.use(self.task, paths):
                self.gap(_UNORDERED)

    def note_missing(self, name: NameNode) -> None:
        """Note that the kernel found no file under this name."""
        self.import_context.assumptions.note_existence(name, False, self.source)
        if name.exists is None:
            name.exists = False

    def note_redirect(self, name: NameNode) -> None:
        """Note that the name now leads to another file. Report a gap if another task may have raced that."""
        if self.context.order and not self.context.order.change(self.task, name.path):
            self.gap(_UNORDERED)

    def gap(self, reason: str) -> None:
        self.import_context.sink.gap(reason, self.source, self.task.process, self.name)

    def explain_gap(self, what: str) -> None:
        """Report a gap for this syscall. `what` continues "cat called open, and ..."."""
        self.gap(f"{decode(self.task.process.program)} called {self.name}, and {what}")
