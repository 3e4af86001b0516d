"""Finds the files of a log, from one file, or from the folder, the prefix or a file of `strace -ff`."""

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.logfile import LogFile, unpacking_budget
from tracewake.exchange._import.strace.lines import PREFIX
from tracewake.exchange._import.strace.log import Log

_MEMBER = re.compile(r"(.+)\.([1-9][0-9]{0,6})(\.gz)?", re.DOTALL)
_LOOKS_TRACED = re.compile(rb"[a-z_][a-z0-9_]*\(|<\.\.\. \w+ resumed>|\+\+\+ \w|--- SIG")
_LINES_TO_LOOK_AT = 50


def find_log(source: Path) -> Log | None:
    """None if it is not a strace log."""
    if source.is_dir():
        return _split(source, None)
    if not source.exists():
        return _split(source.parent, source.name) if source.parent.is_dir() else None
    if not (prefix := _first_prefix(source)):
        return None
    if (member := _MEMBER.fullmatch(source.name)) and not (prefix[1] or prefix[2]):
        return _split(source.parent, member[1])
    return Log(source.name, {None: LogFile(source, source.name)})


def _first_prefix(path: Path) -> re.Match[bytes] | None:
    """Of the first line that strace may have written."""
    with open(path, "rb") as file:
        start = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"\x1f\x8b"):
        start = next(LogFile(path, path.name).blocks(unpacking_budget()), b"").removeprefix(b"\xef\xbb\xbf")
    elif start.startswith(b"PK"):
        return None
    for line in islice(start.split(b"\n"), _LINES_TO_LOOK_AT):
        if (prefix := PREFIX.match(line)) and _LOOKS_TRACED.match(line, prefix.end()):
            return prefix
    return None


def _split(folder: Path, wanted: str | None) -> Log | None:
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
    prefixes = {name: _any_prefix(files.values()) for name, files in found.items()}
    logs = {name: prefix for name, prefix in sorted(prefixes.items()) if prefix}
    if len(logs) > 1:
        some = ", ".join(islice(logs, 5))
        raise SourceError(f"it holds several logs ({some}); name one, as in {folder / min(logs)}")
    for name, prefix in logs.items():
        if prefix[1] or prefix[2]:
            raise SourceError(f"the files {name}.N are whole logs, not the parts of one; name one of them")
        return Log(name, found[name])
    return None


def _any_prefix(files: Iterable[LogFile]) -> re.Match[bytes] | None:
    return next(filter(None, (_first_prefix(file.path) for file in files)), None)
