"""Finds a log's files, given a single file, or the directory, the prefix or one file of `strace -ff`."""

import codecs
import os
import re
from itertools import islice
from pathlib import Path

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.logfile import LogFile, unpacking_budget
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.prefix import SUMMARY_HEADING, strip_formatting, traced_prefix

_MEMBER = re.compile(r"(.+)\.([1-9][0-9]{0,6})(\.gz)?", re.DOTALL)
_CONTEXT = re.compile(rb"(?:\[pid +\d+\] |\d+ +)?\[[a-z][\w:.,!-]*\] [^(]*\w\(")
_LINES_TO_LOOK_AT = 50
_BYTES_TO_LOOK_AT = 4096


def find_log(source: Path) -> StraceLog | None:
    """Return the log at `source`, or None if `source` is not a strace log."""
    if source.is_dir():
        return _find_ff_log(source, None)
    if not source.exists():
        return _find_ff_log(source.parent, source.name) if source.parent.is_dir() else None
    if not (prefix := _first_prefix(source)):
        _refuse_unreadable_form(_start(source))
        return None
    if (member := _MEMBER.fullmatch(source.name)) and _is_ff_line(prefix, int(member[2])):
        return _find_ff_log(source.parent, member[1])
    return StraceLog(source.name, {None: LogFile(source, source.name)})


def _start(path: Path) -> bytes:
    with open(path, "rb") as file:
        start = file.read(_BYTES_TO_LOOK_AT)
    if start.startswith(b"\x1f\x8b"):
        start = next(LogFile(path, path.name).blocks(unpacking_budget()), b"")
    return b"" if start.startswith(b"PK") else start.removeprefix(codecs.BOM_UTF8)


def _first_lines(start: bytes) -> list[bytes]:
    return strip_formatting(start[:_BYTES_TO_LOOK_AT]).splitlines()[:_LINES_TO_LOOK_AT]


def _first_prefix(path: Path) -> re.Match[bytes] | None:
    """Return the prefix of the file's first line that looks like strace's output."""
    return next(filter(None, map(traced_prefix, _first_lines(_start(path)))), None)


def _refuse_unreadable_form(start: bytes) -> None:
    """Raise SourceError with advice, if this is strace's output in a form that cannot be imported."""
    lines = _first_lines(start)
    if any(SUMMARY_HEADING.match(line.rstrip()) for line in lines):
        raise SourceError("it holds only the table of strace -c; -C writes the calls too")
    if lines and _CONTEXT.match(lines[0]):
        raise SourceError("it has the SELinux contexts of strace --secontext; make the log without that")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SourceError("it is UTF-16, as from PowerShell's >; save it as UTF-8")


def _is_ff_line(prefix: re.Match[bytes], tid: int | None) -> bool:
    """Whether a line can be from the -ff file of `tid`: it has no pid, or that one (--always-show-pid)."""
    return int(prefix[1] or prefix[2] or tid or 0) == tid


def _find_ff_log(folder: Path, wanted: str | None) -> StraceLog | None:
    found: dict[str, dict[int | None, LogFile]] = {}
    count = 0
    with os.scandir(folder) as listing:
        for entry in listing:
            member = _MEMBER.fullmatch(entry.name)
            if not (member and wanted in (None, member[1]) and entry.is_file()):
                continue
            if (count := count + 1) > limits.FILES:
                raise SourceError(f"it is past the limit of {limits.FILES:,} files; use strace -f, not -ff")
            files = found.setdefault(member[1], {})
            if int(member[2]) in files:
                raise SourceError(f"{member[1]}.{member[2]} is there both plain and gzipped; remove one")
            files[int(member[2])] = LogFile(folder / entry.name, entry.name)
    prefixes = {name: _any_prefix(files) for name, files in found.items()}
    logs = {name: prefix for name, prefix in sorted(prefixes.items()) if prefix}
    if len(logs) > 1:
        some = ", ".join(islice(logs, 5))
        raise SourceError(f"it holds several logs ({some}); name one, as in {folder / min(logs)}")
    for name, (prefix, tid) in logs.items():
        if not _is_ff_line(prefix, tid):
            raise SourceError(f"the files {name}.N are whole logs, not the parts of one; name one of them")
        return StraceLog(name, found[name])
    return None


def _any_prefix(files: dict[int | None, LogFile]) -> tuple[re.Match[bytes], int | None] | None:
    """Return the first strace line prefix found in the files, with the tid in that file's name."""
    return next(((prefix, tid) for tid, file in files.items() if (prefix := _first_prefix(file.path))), None)
