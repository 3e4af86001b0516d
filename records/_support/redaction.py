"""Recognises secrets by name, by command-line flag and by token format, and redacts them before recording.

A value that was recognised once is remembered, and is then redacted wherever it appears verbatim. Paths are
never secrets.
"""

import codecs
import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Mapping, Sequence

from tracewake.records._support import named_secrets
from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.literal_search import literals_in, matches_in
from tracewake.records._support.named_secrets import RANDOM_LOOKING, NamedValue, is_harmless
from tracewake.records._support.secret_names import MAX_NAME_BYTES, is_secret_name

REDACTED = b"[redacted]"
MAX_VALUES = 2048
_MIN_VALUE_BYTES = 6
"""A shorter value is redacted only beside its name, because elsewhere it would match ordinary text."""
_MAX_VALUE_BYTES = 4096
_MAX_BLOCK_BYTES = 16 << 10
_MAX_SETTINGS = 256
"""The most values to remember from output and files. Later ones are redacted only beside their names."""
_DISTINCTIVE = lazy_regex(rb"(?=\S{8,200}\Z)(?:(?=.*\d).*[A-Za-z]|.{16})")
"""Matches values worth remembering. A value such as "postgres" would also match ordinary text."""
_CONTEXT_BYTES = 640
_UNDECIDED_BYTES = 512
"""Text more than this many bytes after a value cannot change whether it is a secret."""

_SHORT_FLAGS = {
    b"curl": (b"-u", b"--user", b"-U", b"--proxy-user"),
    b"sshpass": (b"-p",),
    b"redis-cli": (b"-a",),
    b"twine": (b"-p",),
    b"login": (b"-p",),
}
"""The flags that take a secret, by the program or subcommand (as in `docker login`) before them."""
_MYSQL_PROGRAMS = (b"mysql", b"mysqldump", b"mysqladmin", b"mariadb")
"""Programs that take a password as -pSECRET."""

_TOKEN_SHAPES = {
    b"sk-": rb"(?=[\w-]{0,200}[0-9A-Z])[\w-]{20,}",
    **dict.fromkeys((b"sk_live_", b"sk_test_", b"rk_live_", b"github_pat_", b"glpat-"), rb"[\w-]{16,}"),
    **dict.fromkeys((b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_", b"npm_", b"hf_"), rb"[A-Za-z0-9]{30,}"),
    **dict.fromkeys((b"AKIA", b"ASIA"), rb"[A-Z0-9]{16}\b"),
    b"AIza": rb"[\w-]{35}",
    b"ya29.": rb"[\w-]{20,}",
    b"xox": rb"[abeprs]-[\w-]{10,}",
    b"pypi-Ag": rb"[\w-]{30,}",
    b"eyJ": rb"[\w-]{8,512}+\.eyJ[\w-]{8,8192}+\.[\w-]*",
}
_KEY_BLOCK = rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
_SHAPES = {
    **{
        # No letter or digit may precede a token, except the "m" that ends a colour escape sequence.
        start: rb"(%s(?<![A-Za-ln-z0-9]%s)%s)" % (re.escape(start), re.escape(start), rest)
        for start, rest in _TOKEN_SHAPES.items()
    },
    # Credentials in a URL: a token as the user name, or a password, which may hold an unescaped @.
    b"://": rb"""(?x) :// (?: ((?=[A-Za-z_-]{0,200}+\d) [\w-]{20,200}+) (?: :(?:x-oauth-basic)? )?
        | [^\s/:@]{0,200} : (?!\$) ([^\s/@"]{1,200}+ (?: @[^\s/@"'?\#,;&|]{1,200}+ )?) ) @""",
    b"-----BEGIN ": _KEY_BLOCK + rb"\s*+((?:\s*+[\w+/=\\:,]|-(?!-)){1,16384}+)",
}
"""Patterns by literal prefix; each is tried only if its prefix occurs. A group captures the secret."""
_SHAPE_PATTERNS = {start: lazy_regex(shape) for start, shape in _SHAPES.items()}
_UNFINISHED = lazy_regex(
    rb"(?:(?:%s)[\w.-]*|://[^\s/]*|-----BEGIN [A-Z0-9 ]*-{0,4})\Z" % b"|".join(map(re.escape, _TOKEN_SHAPES))
)
_STARTS = sorted(_SHAPES)
_ESCAPE_SEQUENCES = {
    start: lazy_regex(re.escape(start) + rb"(?:\[[\d;:?]{0,40}+(?:[mKhl]|\Z)|\(B|\Z)")
    for start in (b"\x1b", rb"\u001b", rb"\x1b")
}
"""Escape sequences that do not move the cursor, such as colours. One at the end may be incomplete."""


class SecretRedactor:
    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self.values: list[bytes] = []
        """The known secrets, sorted. A secret of several lines is stored line by line."""
        self.overflowed = False
        """True if there were more than `MAX_VALUES` secrets, so that some were not remembered."""
        self._settings: set[bytes] = set()
        for value in values:
            self._remember(value)

    def learn_settings(self, values: Iterable[bytes]) -> None:
        """Remember values found by name in output or a file. Any excess is dropped, without `overflowed`."""
        for value in values:
            has_room = len(self._settings) < _MAX_SETTINGS and len(self.values) < MAX_VALUES // 2
            if has_room and _DISTINCTIVE.match(value):
                self._settings.add(value)
                self._remember(value)

    def learn_configuration(self, content: bytes) -> None:
        self.learn_settings(content[start:stop] for start, stop in _PlainText(content).named_spans())

    def learn_environment(self, environment: Mapping[bytes, bytes]) -> None:
        for name, value in environment.items():
            if _is_secret(name, value) or named_secrets.is_secret_variable(name, value):
                self._remember(value)
            self._in_argument(value)

    def learn_file(self, content: bytes) -> None:
        """Remember the lines of a credentials file, and each value in them that could be a secret."""
        for line in map(bytes.strip, content.splitlines()):
            if not line.startswith(b"-----") and re.search(rb"\w[\"']?[=: ].|[\w+/=-]{8}", line):
                self._remember(line)
            self._in_argument(line)
            words = re.split(rb"""[\s"',;:@]+|(?<![=])=(?=[^=])""", line)
            for before, word in zip([b"", *words], words, strict=False):
                if RANDOM_LOOKING.match(word) or _is_secret(before, word):
                    self._remember(word)

    def in_command(self, argv: Sequence[bytes]) -> tuple[bytes, ...]:
        """Redact a command's arguments, and remember the secrets found in them."""
        words = [self._in_argument(word) for word in self._redact_flag_values(argv)]
        if not self.spans(b"\0".join(words)):
            return tuple(words)
        return tuple(_redact_spans(word, self.spans(word)) for word in words)

    def in_header(self, name: bytes, value: bytes) -> bytes:
        return REDACTED if _is_secret(name, value) else self.in_text(value)

    def in_member(self, name: bytes, value: bytes) -> bytes:
        """Redact the string value of a JSON member, if its name marks it as a secret."""
        pair = b'"%s": "%s"' % (name[-MAX_NAME_BYTES:], value[:_MAX_VALUE_BYTES].replace(b'"', b"'"))
        spans = _PlainText(pair).named_spans()
        if any(stop == len(pair) - 1 and start <= len(name) + 16 for start, stop in spans):
            self.learn_settings([value])
            return REDACTED
        return value

    def in_text(self, text: bytes, *, learn: bool = True) -> bytes:
        """Redact known values, token formats and named values. Return the same object if there are none."""
        if text.startswith(codecs.BOM_UTF16_LE):  # As PowerShell writes files.
            narrow = text.decode("utf-16", "replace").encode()
            if (copy := self.in_text(narrow, learn=learn)) is not narrow:
                return copy.decode(errors="replace").encode("utf-16")
        plain = _PlainText(text)
        spans = plain.named_spans()
        if learn:
            self.learn_settings(text[start:stop] for start, stop in spans)
        spans += self._spans_through_colours(plain)
        return _redact_spans(text, spans) if spans else text

    def spans(self, text: bytes) -> list[tuple[int, int]]:
        """Return the spans of known values and token formats, even where a colour escape splits one."""
        return self._spans_through_colours(_PlainText(text))

    def safe_length(self, text: bytes) -> int:
        """Return how much of a partial stream can be redacted now. The rest may be the start of a secret."""
        end = len(text)
        line = max(text.rfind(b"\n") + 1, end - _MAX_VALUE_BYTES)
        if unfinished := _UNFINISHED.search(text, line):
            end = unfinished.start()
        for known in (self.values, _STARTS):
            firsts = {value[0] for value in known}
            for start in range(max(line, len(text) - max(map(len, known), default=0)), end):
                if text[start] in firsts and _is_prefix_of_any(text[start:], known):
                    end = start
                    break
        block = text.rfind(b"-----BEGIN ", -_MAX_BLOCK_BYTES)
        if block >= 0 and re.match(_KEY_BLOCK, text[block:]) and b"-----END" not in text[block:]:
            end = min(end, block)
        if end < len(text):
            for start, stop in sorted(self._spans(text, whole_shapes=True), reverse=True):
                end = start if start < end < stop else end
        return max(end, len(text) - 2 * _MAX_BLOCK_BYTES)

    def _redact_flag_values(self, argv: Sequence[bytes]) -> list[bytes]:
        words = list(argv)
        flags: tuple[bytes, ...] = ()
        joins = False
        for index, word in enumerate(argv):
            before = argv[index - 1] if index else b""
            is_flag = before.startswith(b"-") and b"=" not in before and not word.startswith(b"-")
            is_short = before in flags and not is_harmless(word.rpartition(b":")[2])
            if is_short or (is_flag and _is_secret(before.lstrip(b"-"), word)):
                self._remember(word)
                self._remember(word.partition(b":")[2])
                words[index] = REDACTED
            elif joins and word.startswith(b"-p") and word[2:]:
                self._remember(word[2:])
                words[index] = b"-p" + REDACTED
            flags = _SHORT_FLAGS.get(name := word.rpartition(b"/")[2], flags)
            joins = joins or name in _MYSQL_PROGRAMS
        return words

    def _in_argument(self, word: bytes) -> bytes:
        """Redact one argument, which may be a whole script."""
        if len(word) < _MIN_VALUE_BYTES:
            return word
        for found in matches_in(word, _SHAPE_PATTERNS):
            self._remember(found[found.lastindex or 0])
        if not named_secrets.BYTE_AFTER_NAME.search(word):  # Most arguments are plain words and paths.
            return word
        name, equals, value = word.partition(b"=")
        if equals and re.fullmatch(rb"--?[\w.-]{1,80}", name) and _is_secret(name.lstrip(b"-"), value):
            self._remember(value)
            return name + equals + REDACTED
        if b" " in word and any(program in word for program in (*_SHORT_FLAGS, *_MYSQL_PROGRAMS)):
            for command in re.split(rb"[;&|\n]", word):
                self._redact_flag_values([part.strip(b"\"'") for part in command.split()])
        spans = _PlainText(word).named_spans(is_command=True)
        values = [word[start:stop] for start, stop in spans]
        if b"\n" in word:  # A script, or the content of a file that an agent writes.
            self.learn_settings(values)
        else:
            for value in values:
                self._remember(value)
        return _redact_spans(word, spans)

    def _spans_through_colours(self, plain: "_PlainText") -> list[tuple[int, int]]:
        spans = self._spans(plain.original)
        if plain.text is not plain.original:
            spans += [plain.span(*span) for span in self._spans(plain.text)]
        return spans

    def _spans(self, text: bytes, *, whole_shapes: bool = False) -> list[tuple[int, int]]:
        shapes = matches_in(text, _SHAPE_PATTERNS)
        spans = [found.span(0 if whole_shapes else found.lastindex or 0) for found in shapes]
        for value in literals_in(text, self.values):
            start = text.find(value)
            while start >= 0:
                spans.append((start, start + len(value)))
                start = text.find(value, start + len(value))
        return spans

    def _remember(self, value: bytes) -> None:
        for line in map(bytes.strip, value.splitlines()):
            for start in range(0, len(line), _MAX_VALUE_BYTES):
                part = line[start : start + _MAX_VALUE_BYTES]
                index = bisect_left(self.values, part)
                known = self.values[index : index + 1] == [part]
                if known or len(part) < _MIN_VALUE_BYTES or part.startswith(b"-----") or is_harmless(part):
                    continue
                if len(self.values) < MAX_VALUES:
                    insort(self.values, part)
                else:
                    self.overflowed = True


class StreamRedactor:
    """Redacts a stream that arrives in chunks, buffering only the bytes that may be part of a secret."""

    def __init__(self, secrets: SecretRedactor) -> None:
        self._secrets = secrets
        self._context = b""
        """The tail of the text already returned, which may hold the name of a value that is still to come."""
        self._waiting = b""

    def feed(self, data: bytes, *, is_last: bool = False) -> bytes:
        secrets, start = self._secrets, len(self._context)
        waiting = self._waiting + data
        text, end = self._context + waiting, start + len(waiting)
        values = _PlainText(text).named_values()
        if not is_last:
            line = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            # A value may continue on the next line if that line is indented, as in a YAML block.
            may_continue = not text[line : line + 1].strip()
            undecided = [
                it.start
                for it in values
                if (it.stop >= line and it.stop > end - _UNDECIDED_BYTES)
                or (may_continue and it.is_block and not text[it.stop : line].strip())
            ]
            end = min([start + secrets.safe_length(waiting), *undecided])
            end = min([end, *(it.start for it in values if it.is_secret and it.start < end < it.stop)])
            end = max(end, start, len(text) - 2 * _MAX_BLOCK_BYTES)
        named = [(it.start, it.stop) for it in values if it.is_secret and it.start < end and it.stop > start]
        secrets.learn_settings(text[first:stop] for first, stop in named if stop <= end)
        ready = text[start:end]
        spans = [(max(first - start, 0), stop - start) for first, stop in named] + secrets.spans(ready)
        self._context, self._waiting = text[max(0, end - _CONTEXT_BYTES) : end], text[end:]
        return _redact_spans(ready, spans)


class _PlainText:
    """A text with its colour escapes removed. `span` maps offsets in it back to the original."""

    def __init__(self, original: bytes) -> None:
        self.original = self.text = original
        self._offsets, self._removed = [0], [0]
        pieces, done = [], 0
        escapes = matches_in(original, _ESCAPE_SEQUENCES) if literals_in(original, (b"\x1b", b"1b[")) else ()
        # No escape holds the start of another, so those of the three spellings never overlap.
        for start, stop in sorted(found.span() for found in escapes):
            self._offsets.append(start - self._removed[-1])
            self._removed.append(self._removed[-1] + stop - start)
            pieces.append(original[done:start])
            done = stop
        if pieces:
            self.text = b"".join([*pieces, original[done:]])

    def named_values(self, *, is_command: bool = False) -> list[NamedValue]:
        found = named_secrets.named_values(self.text, is_command=is_command)
        return [NamedValue(*self.span(it.start, it.stop), it.is_secret, it.is_block) for it in found]

    def named_spans(self, *, is_command: bool = False) -> list[tuple[int, int]]:
        return [(it.start, it.stop) for it in self.named_values(is_command=is_command) if it.is_secret]

    def span(self, start: int, stop: int) -> tuple[int, int]:
        first = start + self._removed[bisect_right(self._offsets, start) - 1]
        return first, max(first, stop + self._removed[max(0, bisect_left(self._offsets, stop) - 1)])


def _is_secret(name: bytes, value: bytes) -> bool:
    if name.lower() == b"key" and not RANDOM_LOOKING.match(value):
        return False
    return is_secret_name(name) and not is_harmless(value)


def _is_prefix_of_any(text: bytes, known: list[bytes]) -> bool:
    index = bisect_left(known, text + b"\0")
    return index < len(known) and known[index].startswith(text)


def _redact_spans(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    pieces, done = [], 0
    for start, stop in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, stop)
    return b"".join([*pieces, text[done:]])
