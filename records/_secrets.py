"""Recognises secrets, by name, by flag and by shape, and takes them out of what is to be recorded.

A value that was once recognised is remembered, and is then taken out wherever it appears as it is.
Paths are never secrets.
"""

import os
import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence

REDACTED = b"[redacted]"
MAX_VALUES = 2048
_SHORTEST = 6
"""A shorter value is taken out where its name stands, and would match ordinary text anywhere else."""
_LONGEST = 4096
_LONGEST_NAME = 200
_LONGEST_BLOCK = 16 << 10

_SECRET_NAME = re.compile(
    rb"""(?ix) (secret|passw(or)?d|passphrase) (?! .*(file|path|dir|name|id|arn|stdin|cmd|command|length)\Z)
    | (token|apikey|credentials?|authorization|cookie|.[_.-]pwd|(\A|[_.-])(key|pass|auth|pat|jwt|bearer))
      ([_-]?\d+|[_-](base|value|b64|base64))?\Z"""
)
_PLAIN_NAME = re.compile(
    rb"(?i)\A(no|use|with|show|skip|ask)[_-]|(public|config|sort|cache|primary|foreign|partition|idempotency)[_.-]key"
)
"""A switch, which takes no value, or another kind of key."""
_NO_SECRET = re.compile(
    rb"""(?ix) (true|false|yes|no|on|off|none|null|default|\d{1,5}|\[redacted\]|)\Z
    | \$[{(A-Z_] | (\.\.?|~)/ | [\w./-]+\.(pem|key|crt|p12|json|ya?ml|toml|txt|env)\Z"""
)
_VALUE = re.compile(rb""""([^"\n]{1,4096}+)"|'([^'\n]{1,4096}+)'|([^\s"'&;|,()]{1,4096}+)(?!\()""")
_NAMED = [
    re.compile(rb"(?<![\w.-])([\w.-]{1,80}+)="),
    re.compile(rb"(?<![\w.-])-([\w.-]{1,80}+) ++(?!-)"),
    re.compile(rb"""(?:(?<=["'{=])|(?m:^) *+)([\w.-]{1,80}+)["']?: *(?:(?i:bearer|basic|token) +)?"""),
]
"""NAME=VALUE, --flag VALUE, and a header or a member of JSON or YAML, within one argument or line."""
_SHORT_FLAGS = {
    b"curl": (b"-u", b"--user", b"-U", b"--proxy-user"),
    b"sshpass": (b"-p",),
    b"redis-cli": (b"-a",),
    b"twine": (b"-p",),
    b"login": (b"-p",),
}
"""After this word, as in `docker login`, each of these flags takes a secret."""
_JOINED_FLAG = (b"mysql", b"mysqldump", b"mysqladmin", b"mariadb")
"""These take -pSECRET."""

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
        # A token may follow a colour's escape sequence, which ends with an m.
        start: rb"(%s(?<![A-Za-ln-z0-9]%s)%s)" % (re.escape(start), re.escape(start), rest)
        for start, rest in _TOKEN_SHAPES.items()
    },
    # A token that stands for the user, or else a password, in which people leave an @ as it is.
    b"://": rb"""(?x) :// (?: ((?=[A-Za-z_-]{0,200}+\d) [\w-]{20,200}+) (?: :(?:x-oauth-basic)? )?
        | [^\s/:@]{0,200} : (?!\$) ([^\s/@"]{1,200}+ (?: @[^\s/@"'?\#,;&|]{1,200}+ )?) ) @""",
    b"-----BEGIN ": _KEY_BLOCK + rb"\s*+((?:\s*+[\w+/=\\:,]|-(?!-)){1,16384}+)",
}
"""Under the text that each starts with, so that few are ever compiled or tried. A group is the secret."""
_UNFINISHED = re.compile(
    rb"(?:(?:%s)[\w.-]*|://[^\s/]*|-----BEGIN [A-Z0-9 ]*-{0,4})\Z" % b"|".join(map(re.escape, _TOKEN_SHAPES))
)
_STARTS = sorted(_SHAPES)
_RANDOM_LOOKING = re.compile(rb"(?=\D*+\d)(?=.*[A-Za-z])[\w+/=-]{16,}\Z")


class Secrets:
    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self.values: list[bytes] = []
        """Sorted. Each is one line."""
        self.overflowed = False
        """There were more than `MAX_VALUES`, so some are not known."""
        for value in values:
            self._remember(value)

    def learn_environment(self, environment: Mapping[bytes, bytes]) -> None:
        for name, value in environment.items():
            if _is_secret(name, value):
                self._remember(value)
            self._in_word(value)

    def learn_file(self, content: bytes) -> None:
        """A file of credentials: each of its lines, and each value in one that could be a secret."""
        for line in map(bytes.strip, content.splitlines()):
            if not line.startswith(b"-----") and re.search(rb"\w[\"']?[=: ].|[\w+/=-]{8}", line):
                self._remember(line)
            self._in_word(line)
            words = re.split(rb"""[\s"',;:@]+|(?<![=])=(?=[^=])""", line)
            for before, word in zip([b"", *words], words, strict=False):
                if _RANDOM_LOOKING.match(word) or _is_secret(before, word):
                    self._remember(word)

    def in_command(self, argv: Sequence[bytes]) -> tuple[bytes, ...]:
        """Also learns the secrets that it finds."""
        words = [self._in_word(word) for word in self._after_flags(argv)]
        whole = b"\0".join(words)
        if self.in_text(whole) is whole:
            return tuple(words)
        return tuple(map(self.in_text, words))

    def in_header(self, name: bytes, value: bytes) -> bytes:
        return REDACTED if _is_secret(name, value) else self.in_text(value)

    def in_text(self, text: bytes) -> bytes:
        """Known values and well-known shapes. It returns the same object if there is none."""
        spans = self._spans(text)
        return _without(text, spans) if spans else text

    def safe_length(self, text: bytes) -> int:
        """How much of a stream so far can be redacted by itself: the rest may be the start of a secret."""
        end = len(text)
        line = max(text.rfind(b"\n") + 1, end - _LONGEST)
        if unfinished := _UNFINISHED.search(text, line):
            end = unfinished.start()
        for known in (self.values, _STARTS):
            firsts = {value[0] for value in known}
            for start in range(max(line, len(text) - max(map(len, known), default=0)), end):
                if text[start] in firsts and _begins_one(text[start:], known):
                    end = start
                    break
        block = text.rfind(b"-----BEGIN ", -_LONGEST_BLOCK)
        if block >= 0 and re.match(_KEY_BLOCK, text[block:]) and b"-----END" not in text[block:]:
            end = min(end, block)
        if end < len(text):
            for start, stop in sorted(self._spans(text, whole_shapes=True), reverse=True):
                end = start if start < end < stop else end
        return max(end, len(text) - 2 * _LONGEST_BLOCK)

    def _after_flags(self, argv: Sequence[bytes]) -> list[bytes]:
        words = list(argv)
        flags: tuple[bytes, ...] = ()
        joins = False
        for index, word in enumerate(argv):
            before = argv[index - 1] if index else b""
            is_flag = before.startswith(b"-") and b"=" not in before and not word.startswith(b"-")
            is_short = before in flags and not _is_harmless(word.rpartition(b":")[2])
            if is_short or (is_flag and _is_secret(before.lstrip(b"-"), word)):
                self._remember(word)
                self._remember(word.partition(b":")[2])
                words[index] = REDACTED
            elif joins and word.startswith(b"-p") and word[2:]:
                self._remember(word[2:])
                words[index] = b"-p" + REDACTED
            flags = _SHORT_FLAGS.get(name := word.rpartition(b"/")[2], flags)
            joins = joins or name in _JOINED_FLAG
        return words

    def _in_word(self, word: bytes) -> bytes:
        """One argument, which may be a whole script."""
        if len(word) < _SHORTEST:
            return word
        self._learn_shapes(word)
        name, equals, value = word.partition(b"=")
        if equals and re.fullmatch(rb"--?[\w.-]{1,80}", name) and _is_secret(name.lstrip(b"-"), value):
            self._remember(value)
            return name + equals + REDACTED
        if b" " in word and any(program in word for program in (*_SHORT_FLAGS, *_JOINED_FLAG)):
            for command in re.split(rb"[;&|\n]", word):
                self._after_flags([part.strip(b"\"'") for part in command.split()])
        spans = list(_named_secrets(word))
        for start, stop in spans:
            self._remember(word[start:stop])
        return _without(word, spans)

    def _spans(self, text: bytes, *, whole_shapes: bool = False) -> list[tuple[int, int]]:
        spans = [found.span(0 if whole_shapes else found.lastindex or 0) for found in _shapes_in(text)]
        for value in self.values:
            start = text.find(value)
            while start >= 0:
                spans.append((start, start + len(value)))
                start = text.find(value, start + len(value))
        return spans

    def _learn_shapes(self, text: bytes) -> None:
        for found in _shapes_in(text):
            self._remember(found[found.lastindex or 0])

    def _remember(self, value: bytes) -> None:
        for line in map(bytes.strip, value.splitlines()):
            for piece in (line[start : start + _LONGEST] for start in range(0, len(line), _LONGEST)):
                index = bisect_left(self.values, piece)
                known = self.values[index : index + 1] == [piece]
                if known or len(piece) < _SHORTEST or piece.startswith(b"-----") or _is_harmless(piece):
                    continue
                if len(self.values) < MAX_VALUES:
                    insort(self.values, piece)
                else:
                    self.overflowed = True


def _named_secrets(word: bytes) -> Iterator[tuple[int, int]]:
    for pattern in _NAMED if b"=" in word or b":" in word or b" " in word else ():
        done = 0
        for named in pattern.finditer(word):
            name = named[1].lstrip(b"-")
            if named.start() >= done and _is_secret_name(name) and (found := _VALUE.match(word, named.end())):
                start, stop = found.span(found.lastindex or 0)
                # A command that hides in a value must stay in view.
                if _is_secret(name, word[start:stop]) and not re.search(rb"\$\(|`", word[start:stop]):
                    done = stop
                    yield start, stop


def _shapes_in(text: bytes) -> Iterator[re.Match[bytes]]:
    return (found for start, shape in _SHAPES.items() if start in text for found in re.finditer(shape, text))


def _is_secret_name(name: bytes) -> bool:
    return len(name) <= _LONGEST_NAME and bool(_SECRET_NAME.search(name)) and not _PLAIN_NAME.search(name)


def _is_secret(name: bytes, value: bytes) -> bool:
    if name.lower() == b"key" and not _RANDOM_LOOKING.match(value):
        return False
    return _is_secret_name(name) and not _is_harmless(value)


def _is_harmless(value: bytes) -> bool:
    if _NO_SECRET.match(value):
        return True
    # Some keys start with a slash, too.
    first = value[1:].partition(b"/")[0][:255]
    return value.startswith(b"/") and (not _RANDOM_LOOKING.match(value) or os.path.isdir(b"/" + first))


def _begins_one(text: bytes, known: list[bytes]) -> bool:
    index = bisect_left(known, text + b"\0")
    return index < len(known) and known[index].startswith(text)


def _without(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    pieces, done = [], 0
    for start, stop in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, stop)
    return b"".join([*pieces, text[done:]])
