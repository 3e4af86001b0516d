"""Splits a log into lines, and parses each line's prefix: pid, time, syscall number, instruction pointer."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from tracewake.exchange._import.logfile import LogFile
from tracewake.records._format.events import LogPosition
from tracewake.records._support.text import encode

_PID = rb"(\d{1,7})(?:<[^<>\n]{0,80}>)?"
PREFIX = re.compile(
    rb"(?:\[pid {1,7}%s\] |%s )? {0,16}" % (_PID, _PID)
    + rb"(?:(?:(\d\d):(\d\d):(\d\d)|(\d{1,11}))(?:\.(\d{1,9}))? )?(?:\(\+ {0,16}[\d.]{1,24}\) )?"
    + rb"(?:\[ {0,4}\d{1,10}\] )?(?:\[[0-9a-f?]{8,16}\] )?"
)
_LOOKS_TRACED = re.compile(rb"[a-z_][a-z0-9_]*\(|<\.\.\. \w+ resumed>|\+\+\+ \w|--- SIG")
SUMMARY_HEADING = re.compile(
    rb"(?: *(?:% time|seconds|usecs/call|shortest|longest|calls|errors|syscall|wall-[a-z]{3,5})\b){1,12}\Z"
    rb"|System call usage summary for .{1,20} mode:\Z"
)
"""Matches the heading of the summary table of -c and -C, with any choice of columns from -U."""
_SUMMARY_ROW = re.compile(rb"[- ]+\Z|[\d., ]*+[a-z_][a-z0-9_]*+[\d., ]*+\Z")
_TIP_START = b"  " + b"_" * 40
_COLOUR = re.compile(rb"\x1b\[[\d;]{0,40}[mK]")
_STRACE = rb"(?:\.{0,2}/[\w./-]*)?strace: "
_ATTACHED = re.compile(_STRACE + rb"Process \d+ attached\Z")
_STRACE_MESSAGE = re.compile(
    rb"(?:%s)?(?:Process \d+ (?:attached(?: with \d+ threads| - interrupt to quit)?"
    rb"|detached|resumed|suspended)"
    rb"|\[ Process PID=\d+ runs in \w+(?: bit)? mode\. \])\Z"
    rb"|%s(?:--seccomp-bpf (?:is not enabled|cannot be used)|-[\w/-]+ has no effect)[^(]*\Z"
    % (_STRACE, _STRACE)
)
_DUMP_PREFIXES = (b" > ", b" | ", b" * ", b" VCPU")
"""Lines to skip: the stack frames of -k, and the dumps of -e read=, -e write= and -e kvm=."""
_DAY = 86_400_000_000
_LONGEST_INTERVAL = 10**8 * 10**6
"""A timestamp below this many microseconds is an interval from -r. A larger one is a date from -ttt."""


class TimestampFormat(Enum):
    DATE = "date"
    TIME_OF_DAY = "time of day"
    INTERVAL = "interval"


class LogLine(NamedTuple):
    source: LogPosition
    tid: int | None
    micros: int | None
    text: bytes


class TimestampReader:
    def __init__(self, now: int | None = None) -> None:
        """`now` is when the file's task was created. Times from -t and -tt need it to tell the day."""
        self.now = now
        self.timing: TimestampFormat | None = None
        self.fine = False
        """Whether timestamps have microseconds, so that lines from different files can be put in order."""

    def read(self, prefix: re.Match[bytes]) -> int | None:
        hours, minutes, seconds, whole, fraction = prefix.group(3, 4, 5, 6, 7)
        if not (hours or whole):
            return None
        micros = int(fraction[:6].ljust(6, b"0")) if fraction else 0
        if hours:
            micros += (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * 10**6
            days = 0 if self.now is None else round((self.now - micros) / _DAY)
            self.timing, self.now = TimestampFormat.TIME_OF_DAY, micros + days * _DAY
        elif (micros := micros + int(whole) * 10**6) < _LONGEST_INTERVAL:
            self.timing, self.now = TimestampFormat.INTERVAL, (self.now or 0) + micros
        else:
            self.timing, self.now = TimestampFormat.DATE, micros
        self.fine = self.timing is not TimestampFormat.INTERVAL and len(fraction or b"") >= 6
        return self.now


def read_lines(file: LogFile, clock: TimestampReader, tid: int | None = None) -> Iterator[LogLine]:
    """Yield a file's lines. For a file from -ff, whose lines have no pid, `tid` is the file's task."""
    name = encode(file.name)
    for number, text in _without_messages(_texts(file)):
        prefix = PREFIX.match(text)
        assert prefix
        given = prefix[1] or prefix[2]
        position = LogPosition(name, number)
        yield LogLine(position, int(given) if given else tid, clock.read(prefix), text[prefix.end() :])


def strip_formatting(block: bytes) -> bytes:
    """Remove the escape codes of --color, and undo the no-break spaces of a log copied from a web page.

    strace escapes both inside a path, so no path is changed.
    """
    return (_COLOUR.sub(b"", block) if b"\x1b" in block else block).replace(b"\xc2\xa0", b" ")


def _without_messages(texts: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Drop strace's own messages, the summary table of -C and the drawing of --tips."""
    in_summary = in_tip = False
    for number, text in texts:
        if b"(" in text and not in_tip:
            in_summary = False
        elif SUMMARY_HEADING.match(text) or (in_summary and _SUMMARY_ROW.match(text)):
            in_summary = True
            continue
        elif (
            in_tip := text.startswith(b" " if in_tip else _TIP_START) and not traced_prefix(text)
        ) or _STRACE_MESSAGE.match(text):
            continue
        yield number, text


def traced_prefix(text: bytes) -> re.Match[bytes] | None:
    """Return the line's prefix if a syscall, a signal or an exit follows it, and otherwise None."""
    prefix = PREFIX.match(text)
    return prefix if prefix and _LOOKS_TRACED.match(text, prefix.end()) else None


def _texts(file: LogFile) -> Iterator[tuple[int, bytes]]:
    number, interrupted = 0, None
    for block in file.blocks():
        for text in strip_formatting(block).splitlines():
            number += 1
            text = (text if number > 1 else text.removeprefix(b"\xef\xbb\xbf")).rstrip()
            # On standard error, strace announces a new process in the middle of whatever line it is writing.
            if text.endswith(b" attached") and (message := _ATTACHED.search(text, max(0, len(text) - 300))):
                if message.start():
                    if interrupted:
                        yield interrupted
                    interrupted = number, text[: message.start()]
            elif interrupted:
                yield interrupted[0], interrupted[1] + text
                interrupted = None
            elif text and not text.startswith(_DUMP_PREFIXES):
                yield number, text
    if interrupted:
        yield interrupted
