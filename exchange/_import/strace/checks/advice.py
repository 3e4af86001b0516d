"""Builds the strace command that records a filtered log again, in the same format but with no filter."""

import re
from itertools import islice

from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import ParsedSyscall
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.prefix import TimestampFormat, TimestampReader
from tracewake.exchange._import.strace.parse.unfinished import read_entries

_CALLS = 2000
_DETAILED_LABEL = re.compile(rb"<(?:char|block) \d|\A<(?:TCP|UDP|UNIX|NETLINK)")
"""Matches a device's numbers or a socket's protocol, which only -yy prints. Otherwise -y is assumed."""


def unfiltered_command(log: StraceLog, root: int) -> str:
    """Return the command. It always follows children, because a child that is not followed is a gap too."""
    entries = islice(read_entries(log, root), _CALLS)
    labels, has_argument_names = set(), False
    for call in (entry.what for entry in entries if isinstance(entry.what, ParsedSyscall)):
        has_argument_names |= call.has_argument_names
        first = arguments.DESCRIPTOR.fullmatch(call.arguments[0])
        for label in filter(None, (call.label, first and first[2])):
            labels.add("-yy" if _DETAILED_LABEL.search(label) else "-y")
    follow = "-ff" if log.split else "-f"
    argument_names = "-N" if has_argument_names else ""
    options = (follow, max(labels, key=len, default=""), _time_option(log.clock), argument_names)
    return f"strace {' '.join(filter(None, options))} -s 256 -o LOG COMMAND"


def _time_option(clock: TimestampReader) -> str:
    if clock.timing is TimestampFormat.TIME_OF_DAY:
        return "-tt" if clock.fine else "-t"
    return {TimestampFormat.DATE: "-ttt", TimestampFormat.INTERVAL: "-r", None: ""}[clock.timing]
