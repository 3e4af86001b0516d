"""A first pass over the start of a log, to find what the record's header needs."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError, ParsedSyscall
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.unfinished import UNNAMED, read_entries

_CALLS = 2000


@dataclass
class LogPrescan:
    root: int
    argv: tuple[bytes, ...] = ()
    home: bytes | None = None
    """The first program's $HOME. strace shows the environment only with -v."""
    cwd: bytes | None = None
    labelled: bool = False
    """Whether the log was made with -y, which prints each fd's path."""


def prescan(log: StraceLog) -> LogPrescan:
    found = LogPrescan(log.first.tid or UNNAMED if log.first else UNNAMED)
    moved = False
    for entry in islice(read_entries(log, found.root), _CALLS):
        if not isinstance(call := entry.what, ParsedSyscall):
            continue
        with suppress(NotInLogError, IndexError):
            if entry.tid == found.root == UNNAMED and call.name in ("set_tid_address", "getpid", "gettid"):
                found.root = call.value if call.value and 0 < call.value < 10**7 else UNNAMED
            elif call.name == "execve" and not found.argv:
                found.argv = arguments.strings(call.arguments[1])
                variables = (word.partition(b"=") for word in arguments.strings(call.arguments[2]))
                homes = (value for name, _, value in variables if name == b"HOME")
                found.home = next((home for home in homes if not home.endswith(b"...")), None)
            found.labelled |= call.name.startswith("open") and bool(call.label)
            moved |= call.name in ("chdir", "fchdir") and call.errno is None
            if not (moved or found.cwd):
                found.cwd = _working_folder(call)
        if found.root and found.labelled and (moved or found.cwd):
            break
    return found


def _working_folder(call: ParsedSyscall) -> bytes | None:
    path = None
    if call.name == "getcwd" and call.value:
        path = arguments.whole_string(call.arguments[0])
    elif call.arguments[0].startswith(b"AT_FDCWD<"):
        path = arguments.descriptor(call.arguments[0]).label
    return path if path and path.startswith(b"/") and len(path) <= limits.PATH_BYTES else None
