"""Parses strace's text for one syscall: its arguments, strings, fds and result."""

import codecs
import re
from typing import NamedTuple

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.strace.parse.aliases import ALIASES

AT_FDCWD = -100

STRING = rb'"[^"]*"'
# The label that -y prints after an fd, and -Y after a pid. In a path, strace escapes < and >. A socket's
# label can hold -> and quoted names.
_LABEL = rb'<(?:[/\\][^<>]*(?:<[^<>]*>)?|pid:\d+<[^<>]*>|[^<>"/\\](?:"[^"]*"|->|[^<>"]){0,600})>'
DESCRIPTOR = re.compile(rb"(-?\d{1,10}|AT_FDCWD)(%s)?(\(deleted\))?" % _LABEL)
# Each alternative starts with a literal byte, which lets the regex engine skip other bytes quickly.
_TOKEN = re.compile(rb'%s|<(?<=[\dD]<)%s|,|\(|\)|\[|\]|\{|\}|"' % (STRING, _LABEL[1:]))
_RESULT = re.compile(
    rb" *= (?:\?|(0x[0-9a-f]{1,16}|-?\d{1,20})((?:%s)?(?:\(deleted\))?))(?: (E[A-Z0-9_]{1,40}))?( .*)?\Z"
    % _LABEL
)
_NAME = re.compile(rb"([a-z_][a-z0-9_]{0,63}|\?{3,4})\(")
_QUOTED = re.compile(rb'"([^"]*)"(\.\.\.)?')
_BAD_ESCAPE = re.compile(rb"\\(?![fnrtv]|[0-3][0-7]{2}|[0-7]{1,2}(?![0-7])|x[0-9a-f]{2})")
_ARGUMENT_NAME = re.compile(rb"[a-z_][a-z0-9_]{0,40}=")
# -X verbose prints a constant as `0x2 /* AF_INET */`. Strings and paths are matched so that they stay as is.
_VERBOSE_CONSTANT = re.compile(
    rb"(?:%s|(?<![\w.])-?(?:0x[0-9a-f]{1,16}|\d{1,22}))"
    rb" /\* (?![A-Z_]+\?)((?:[A-Z_]|hton|inet_)[^*]{0,2000}) \*/"
    rb"|(%s|<[/\\][^<>]*)" % (STRING, STRING)
)
_MAX_ARGUMENTS = 8
_MAX_ARGV_BYTES = 32 << 10


class NotInLogError(Exception):
    """The log does not show what a call did. The message continues "cat called open, and ..."."""


class ParsedSyscall(NamedTuple):
    name: str
    arguments: list[bytes]
    value: int | None
    """None if the call failed or never returned."""
    label: bytes
    """The label that -y printed for the returned fd."""
    errno: str | None
    injected: bool
    has_argument_names: bool
    """Whether the line has the argument names of -N. They are stripped from `arguments`."""


class LoggedFd(NamedTuple):
    """An fd as strace printed it."""

    number: int
    label: bytes | None
    """What -y printed: a path, or text such as `pipe:[12]`."""
    deleted: bool


def parse_call(text: bytes) -> ParsedSyscall | None:
    if not (name := _NAME.match(text)):
        return None
    if b"\\" in text:
        # Rewrite escaped backslashes and quotes in octal, so that every quote left delimits a string.
        text = text.replace(b"\\\\", b"\\134").replace(b'\\"', b"\\042")
    if b" /* " in text:
        text = _VERBOSE_CONSTANT.sub(lambda match: match[1] or match[2], text)
    arguments: list[bytes] = []
    depth, start = 1, name.end()
    for token in _TOKEN.finditer(text, start):
        if len(mark := token[0]) > 1:
            continue
        if mark in b"([{":
            if (depth := depth + 1) > limits.NESTING:
                raise SourceError(f"a call is nested past the limit of {limits.NESTING} levels")
        elif mark == b'"' or len(arguments) > _MAX_ARGUMENTS:
            return None
        elif depth > 1:
            depth -= mark != b","
        else:
            arguments.append(text[start : token.start()].strip())
            start = token.end()
            if mark != b",":
                return _finish(name[1], arguments, text, start) if mark == b")" else None
    return None


def _finish(name: bytes, arguments: list[bytes], text: bytes, start: int) -> ParsedSyscall | None:
    if not (result := _RESULT.match(text, start)):
        return None
    digits, label, errno, rest = result.groups(b"")
    value = int(digits, 16 if digits.startswith(b"0x") else 10) if digits else None
    if errno.startswith(b"ERESTART"):
        errno = b"EINTR"  # If the kernel restarts it, the call is logged again.
    elif value == -1 and not errno:
        errno = b"EUNKNOWN"
    failure = errno.decode() or None
    # strace always names the arguments of clone, because their order differs between processors.
    named = name != b"clone" and bool(_ARGUMENT_NAME.match(arguments[0]))
    if named:
        arguments = [it[found.end() :] if (found := _ARGUMENT_NAME.match(it)) else it for it in arguments]
    call = ALIASES.get(written := name.decode(), written)
    injected = b"(INJECTED" in rest
    return ParsedSyscall(call, arguments, None if errno else value, label, failure, injected, named)


def unescape(text: bytes) -> bytes:
    if b"\\" not in text:
        return text
    if _BAD_ESCAPE.search(text):
        raise NotInLogError("a name in it has an escape that strace does not write")
    return codecs.decode(text, "unicode_escape").encode("latin-1")


def whole_string(argument: bytes) -> bytes:
    if not (match := _QUOTED.fullmatch(argument)):
        raise NotInLogError("the log does not show the name that it gave")
    if match[2]:
        raise NotInLogError("the log shortens the name that it gave")
    return unescape(match[1])


def strings(argument: bytes) -> tuple[bytes, ...]:
    """Parse an array of strings, such as argv. A string or array that strace shortened ends with "..."."""
    found = _QUOTED.finditer(argument[: 4 * _MAX_ARGV_BYTES])
    items = [unescape(match[1]) + (match[2] or b"") for match in found]
    return (*items, b"...") if argument.endswith(b"...]") else tuple(items)


def number(argument: bytes) -> int:
    if argument == b"NULL":
        return 0
    if not (match := re.match(rb"0x[0-9a-f]{1,16}|-?[1-9]\d{0,19}|0", argument)):
        raise NotInLogError("an argument cannot be read")
    return int(match[0], 0)


def unnamed_bits(flags: bytes) -> int:
    """Return the flags that strace had no name for, such as the last in `AT_EMPTY_PATH|0x10000`."""
    bits = 0
    for digits in re.findall(rb"(?:\A|[|=])(0x[0-9a-f]{1,16})", flags[:1000]):
        bits |= int(digits, 16)
    return bits


def descriptor(argument: bytes) -> LoggedFd:
    if not (match := DESCRIPTOR.fullmatch(argument)):
        raise NotInLogError("a descriptor in it cannot be read")
    label = match[2] and match[2][1:-1]
    if label:
        # -yy adds a device's numbers to its path.
        label = unescape(label.partition(b"<")[0] if label.startswith((b"/", b"\\")) else label)
    return LoggedFd(AT_FDCWD if match[1] == b"AT_FDCWD" else int(match[1]), label, bool(match[3]))
