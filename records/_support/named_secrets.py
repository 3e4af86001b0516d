"""Finds values that follow a secret's name in any text: output, configuration, source code or a command.

The format of the text is unknown, so each name is judged by what stands around it. Every pattern is bounded
or stops at the next quote, which keeps the time linear in the length of the text.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.literal_search import matches_in
from tracewake.records._support.secret_names import HARMLESS_NAME, NAME_ENDS, NameKind, name_kind, split_words


class NamedValue(NamedTuple):
    start: int
    stop: int
    is_secret: bool
    """False for code, a placeholder or a path. On an unfinished line, more text may still change this."""
    is_block: bool = False
    """True if another indented line would continue the value."""


_MAX_NAME = 80
_MAX_WORD = 256
"""Only this much of an unquoted value is examined, so that no byte is examined again and again."""

_AFTER_NAME = rb"""[ \t\r\n"'\\:=><?]"""
BYTE_AFTER_NAME = lazy_regex(_AFTER_NAME)
"""One of these bytes ends every secret's name, so a text without them has no named value."""
_NAMES = {word: lazy_regex(word + rest + b"(?=%s)" % _AFTER_NAME) for word, rest in NAME_ENDS.items()}
_NAME_BACKWARDS = lazy_regex(rb"[\w.-]*+")

_SEPARATOR = lazy_regex(
    rb"""(?x) (?P<closed> \\{0,7}+["'] \]? )?+
    (?: (?P<pair> (?: ,?\s{1,80}+ | , | \\n\ {0,80}+ ) \\{0,7}+["']?[Vv]alue\\{0,7}+["']?\ ?[:=]\ ? )
      | (?P<element> (?: </(?:key|name)>\s{0,80}+<(?:string|value)
            | (?:\ [\w:]{1,40}+="[^"<>]{0,80}+"){1,4}+ )? > \s{0,80}+ (?:<!\[CDATA\[)? )
      | (?P<typed> :\ [\w\[\]&.]{1,30}+(?:\ \|\ \w{1,20}+)?\ =\ (?=["']) )
      | [ \t]{0,40}+ (?P<sign> =>|[:?]=|=(?![=~])|:(?!:) ) [ \t]{0,40}+
            (?: (?:!!|&)\w{1,20}+\ (?=[\w"']) | \r?\n\ {1,80}+(?=["']) )?
      | (?P<comma> ,\ ?(?=b?\\{0,7}+["']) )
      | (?P<space> [ \t]{1,40}+ ) )"""
)
_PLAIN_WORD = lazy_regex(rb"[A-Za-z.,;:]{0,40}+\s")
_QUOTE = lazy_regex(rb"""(?:[bru]|SecretStr\()?(\\{0,7}+)("{3}|'{3}|["'])""")
_SCHEME = lazy_regex(rb"(?i)(?:bearer|basic|token|digest|bot|api-?key|negotiate|ntlm|aws4-hmac-sha256) ++")
_LINE_START = lazy_regex(
    rb"(?:[\w./-]+:)?(?:\d+[:\t]|[<>+*#-] ?)?(?P<indent>[ \t]*+)(?:\d+\t *+|- |(?:export|set|ENV|ARG) )?\Z"
)
"""What may precede a setting on its line: prefixes from grep, diff, curl -v and `cat -n`, or a list dash."""
_SECTION = lazy_regex(
    rb"""(?mx) ^ (?:\xef\xbb\xbf)? [ \t]*+ \[ [\w\ .:"/-]{1,80}+ \] [ \t]*+ (?:[\#;].*+)? \r?$
    (?! (?s:.*) ^ [ \t]*+ [^\#;\s] .* [:{] \r?$ )"""
)
"""An INI section's heading, unless a later line opens a block of code."""
_BRACKETED_LIST = lazy_regex(rb"""\[(?=\s*+(?:\\?["']|[\w-]++(?:[,\]]|\Z)|\Z))[^\[\]]*+""")
_DASHED_LIST = lazy_regex(rb"\r?(?:\n(?!.*:[ \t]{0,40}+\r?\n)[ \t]*+(?:-(?: .*+|\Z)|#.*+|\Z))++")
"""A YAML list. Matching stops at a line that could start another list, to keep the time linear."""
_LIST_ITEM = lazy_regex(rb"""(?x) \#\ .*+ | -\  | (\\?["']) (?P<quoted>.*?) \1 | (?P<bare>[^\s,\["']++)""")
_BRACED_MAP = lazy_regex(rb"\{(?=\s*+(?:\\?[\"']|\Z))[^{}]*+")
_MAP_ITEM = lazy_regex(rb"""([\w.-]{1,80}+)\\?["']?: ?(?:\\?["'])?([^\s"'\\,]++)""")
_MAX_LIST = 16 << 10
_UNCLOSED_TEMPLATE = lazy_regex(rb"(?<=.)\$(?=\([^) ]*+\Z|\{[^} ]*+\Z)|(?<=\w)`(?=\w[^` ]*+\Z)")
"""An unclosed `${`, `$(` or backquote, which a generated password may contain by chance."""
_BLOCK = lazy_regex(rb"(?:[|>][+-]?)?\r?\n")
_WHOLE_WORD = lazy_regex(rb"(?:(?![;&] ?[\w ]{1,30}+=|\\[nr])[^\s\0])*+")
_INNER_WORD = lazy_regex(rb"""[^\s\0"'`\\&;|,()<>}\]]*+""")
_INNER_WORDS = lazy_regex(rb"%s(?:,(?=\w)%s)*+" % (_INNER_WORD.pattern, _INNER_WORD.pattern))
_MORE_WORDS = lazy_regex(rb"(?: [A-Za-z0-9!]{1,40}+){1,24}+(?=\r|\n|\Z)")
_HEADER_VALUE = lazy_regex(rb"""(?:[^\r\n\0"'`\\]|(?<==)"[^"\r\n]{1,200}+"(?=[,;\r\n]|\Z))*+""")
_ELEMENT_TEXT = lazy_regex(rb"(?:[^<>\s\]]++|\](?!\]>)|[ \t]++(?![<\s]))*+")
_LINE_END = lazy_regex(rb"[ \t]{0,80}+(?:[\r\n\0#]|\\[nr]|\Z)")
_CURL_USER = lazy_regex(rb"""curl (?:(?!curl )[^\n]){0,300}?(?<= )(?:-u|--user) ?["']?[\w.@-]{1,80}+:""")

RANDOM_LOOKING = lazy_regex(rb"(?=\D*+\d)(?=.*[A-Za-z])[\w+/=-]{16,}\Z")
_MIXED = lazy_regex(rb"(?=\D*+\d)(?=[^A-Za-z]*+[A-Za-z])\S{6}")
_LONG_WORD = lazy_regex(rb"[\w+/=-]{12,}|(?=.*[a-z][A-Z])\w{10,}")
_HARMLESS = lazy_regex(
    rb"""(?ix) (true|false|yes|no|on|off|none|null|default|\d{1,5}|\[redacted\]|)\Z
    | \$[{(A-Z_] | (\.\.?|~)/ | [\w./-]+\.(pem|key|crt|p12|json|ya?ml|toml|txt|env)\Z"""
)
_PLACEHOLDER = lazy_regex(
    rb"""(?x) [^\w\x80-\xff]*+\Z | \W{1,7}\Z | (?=\S*+\s)\W*+\Z | [xX*.]++\Z | \[redacted
    | (?:\\++u[0-9a-f]{4}){1,2}\Z | <[^>]*+>\Z | \$\d\Z | \\?\$[A-Za-z_]++(?:\Z|\W) | %\w++%\Z
    | [\^~>=<]{0,2}\d++\.\d++\.[\dx] | https?:// | \#?\{[\w.:!\[\]'"() ]*+\}?\Z
    | (?i: undefined|nil|required|optional\.?|include|omit|same-origin|inherit|bearer|basic|write|read
        | str|string|bytes|int|bool|boolean|number|any|object|text|unknown|void|never|(?:var)?char )[,;]?\Z"""
)
_TEMPLATE = lazy_regex(rb"\$[({]|`|\{[{%]|<%|%\(\w|(?<!\w)%[sr]\b|%s\Z|(?<![\w!@*])\{\w*+\}|=\{")
"""Templates and command substitutions. Redacting a substitution would hide a command from the reviewer."""
_EXPRESSION = lazy_regex(
    rb"""(?x) [!&*@]{0,2} (?:[A-Za-z_$][\w$]*+ (?:\?\.|\.|::|->))*+ [A-Za-z_$][\w$]*+ !?
        (?: [(\[<] (?: \Z | ["'(\[{*] | \\ | [^;&#]*[)\]>,] ) )
    | [(\[{] | &?(?:self|this|cls|os|process|args|opts|options|config|settings|var|env|exports)(?:\.|->)"""
)
_IDENTIFIER = lazy_regex(rb"[!&*@]{0,2}[A-Za-z_$][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*+)*+[!?:]?\Z")
_SECRET_WORDS = frozenset(
    b"password passwd passphrase pass pw pwd secret token key apikey auth authorization credential "
    b"credentials cookie".split()
)
_CODE_WORDS = _SECRET_WORDS | frozenset(
    b"data arg args input new await lambda function yield not self this result str string bytes "
    b"type uint int base sha utf array buffer text line".split()
)
_PROSE_WORDS = _SECRET_WORDS | frozenset(
    b"the a an to of for is if or and not in with be no from as it was by must else invalid".split()
)


def named_values(text: bytes, *, is_command: bool = False) -> Iterator[NamedValue]:
    """Yield the values after secret-like names.

    With `is_command`, even a plain word after a flag or a lower-case `name=` can count as a secret.
    """
    ends, done = {found.end() for found in matches_in(text.lower(), _NAMES)}, 0
    for end in sorted(ends):
        if end > done and (separator := _SEPARATOR.match(text, end)):
            if separator["space"] and not is_command and _PLAIN_WORD.match(text, separator.end()):
                continue
            before = text[max(0, end - _MAX_NAME) : end]
            name = before[len(before) - _end_of(_NAME_BACKWARDS, before[::-1], 0) :]
            if text.endswith(b"\\", 0, end - len(name)) and name[0] in b"nrt":
                name = name[1:]
            if kind := name_kind(name):
                for value in (values := _Setting(name, kind, separator, is_command).values()):
                    # Do not skip past a map's values: the names inside it must still be checked.
                    done = value.stop if value.is_secret and len(values) == 1 else done
                    yield value
    for found in matches_in(text, {b"curl ": _CURL_USER}):
        stop = _end_of(_INNER_WORD, text, found.end())
        yield NamedValue(found.end(), stop, _is_literal(text[found.end() : stop]))


def is_secret_variable(name: bytes, value: bytes) -> bool:
    """Apply the rules for `NAME=value` in text, so that the environment and its printed form agree."""
    start = name[-_MAX_NAME:] + b"="
    return any(it.is_secret and it.start == len(start) for it in named_values(start + value[:_MAX_WORD]))


def is_harmless(value: bytes) -> bool:
    """Whether the value is a boolean, a small number, a variable reference or a path."""
    if _HARMLESS.match(value):
        return True
    # A base64 key can start with a slash too, so a random-looking path must start in a real directory.
    first = value[1:].partition(b"/")[0][:255]
    return value.startswith(b"/") and (not RANDOM_LOOKING.match(value) or os.path.isdir(b"/" + first))


class _Setting:
    """A secret's name and the separator after it, somewhere in a text."""

    def __init__(self, name: bytes, kind: NameKind, separator: re.Match[bytes], is_command: bool) -> None:
        self._text = text = separator.string
        self._name = name
        self._separator = separator
        self._is_command = is_command
        self._start = start = separator.start() - len(name)
        before = text[max(0, start - 120) : start]
        self._before = before[max(map(before.rfind, (b"\n", b"\r", b"\0"))) + 1 :].rpartition(b"\\n")[2]
        self._line_start = _LINE_START.match(self._before.removeprefix(b"\xef\xbb\xbf"))
        self._is_flag = name.startswith(b"-") and not self._before[-1:].isalnum()
        self._is_bare_equals = separator[0] == b"="
        is_variable = self._is_bare_equals and (name.isupper() or is_command or self._is_flag)
        self._is_plural = name.lower().endswith((b"keys", b"tokens", b"secrets", b"words", b"phrases"))
        is_vague = kind in (NameKind.RANDOM, NameKind.QUALIFIED) or (kind is NameKind.KEY and self._is_plural)
        implies_secret = (is_variable or (self._is_flag and is_command)) and not is_vague
        self._kind = NameKind.PASSWORD if implies_secret and kind is not NameKind.HEADER else kind

    def values(self) -> list[NamedValue]:
        may_be_list = self._is_plural or self._kind in (NameKind.PASSWORD, NameKind.HEADER, NameKind.TOKEN)
        if may_be_list and self._separator["sign"] and (items := self._list_items()):
            return items
        if self._is_plural and self._separator["sign"] and (items := self._map_items()):
            return items
        return [value] if (value := self._value()) else []

    def _list_items(self) -> list[NamedValue]:
        """Return a list's secret items, after a span of the whole list that makes a stream buffer it."""
        text, start = self._text, self._separator.end()
        is_yaml = bool(self._separator["sign"] == b":" and self._line_start)
        found = _BRACKETED_LIST.match(text, start, start + _MAX_LIST)
        if found:
            is_yaml = is_yaml and bool(_LINE_END.match(text, found.end() + 1))
        elif is_yaml:
            found = _DASHED_LIST.match(text, start, start + _MAX_LIST)
        if not (found and found[0].strip()):
            return []
        items = [it for it in _LIST_ITEM.finditer(text, *found.span()) if it.lastgroup]
        # Outside YAML, an item with no quotes is a variable.
        spans = [it.span(it.lastgroup or 0) for it in items if is_yaml or it["quoted"]]
        fitting = [span for span in spans if self._could_be_secret_item(text[slice(*span)])]
        # If some items cannot be secrets, as in `["required", "min:8"]`, redact only those that mix letters
        # and digits. Otherwise ordinary words would be redacted.
        if len(fitting) < len(items):
            fitting = [span for span in fitting if _MIXED.match(text[slice(*span)])]
        return [NamedValue(*found.span(), False, True), *(NamedValue(*span, True) for span in fitting)]

    def _map_items(self) -> list[NamedValue]:
        """Like `_list_items`, for the values of a map under a name such as `secrets`."""
        text, start = self._text, self._separator.end()
        found = _BRACED_MAP.match(text, start, start + _MAX_LIST)
        if not found and self._line_start and self._separator["sign"] == b":":
            indented = rb"\r?(?:\n(?: {%d}(?!.*: {0,40}+\r?\n).*+| *+\Z))++" % (len(self._before) + 1)
            found = re.compile(indented).match(text, start, start + _MAX_LIST)
        if not found or not (items := list(_MAP_ITEM.finditer(text, *found.span()))):
            return []
        named = (it for it in items if not HARMLESS_NAME.search(b"_" + b"_".join(split_words(it[1]))))
        literals = (it for it in named if _MIXED.match(it[2]) and not _EXPRESSION.match(it[2]))
        secrets = (NamedValue(*it.span(2), True) for it in literals if self._could_be_secret_item(it[2]))
        return [NamedValue(*found.span(), False, True), *secrets]

    def _could_be_secret_item(self, item: bytes) -> bool:
        """Whether a list item could be a secret, as opposed to a secret's name or a message about one."""
        scheme = _SCHEME.match(item)
        item = item[scheme.end() if scheme else 0 :][:_MAX_WORD]
        is_name = _SECRET_WORDS.intersection(re.split(rb"[_.-]", item.lower())) and not _is_random(item)
        is_message = b" " in item or item.endswith(b":")
        return not (is_name or is_message) and self._could_be_secret(item, bool(scheme))

    def _value(self) -> NamedValue | None:
        text, separator, start = self._text, self._separator, self._separator.end()
        if self._name == b"PASS" and separator["sign"] == b":":  # A test runner's line.
            return None
        if separator["element"]:
            is_tag = re.search(rb"<(?:\w{1,20}:)?\Z", self._before)
            if not (separator["closed"] or separator[0].startswith(b"</") or is_tag):
                return None
            stop = _end_of(_ELEMENT_TEXT, text, start)
            is_closed = text[stop : stop + 80].lstrip().startswith((b"</", b"]]>"))
            return NamedValue(start, stop, is_closed and self._could_be_secret(text[start:stop]))
        if quote := _QUOTE.match(text, start):
            return self._quoted(quote)
        if separator["sign"] == b":" and self._line_start and (block := _BLOCK.match(text, start)):
            return self._block(block)
        return self._unquoted(start)

    def _quoted(self, quote: re.Match[bytes]) -> NamedValue | None:
        text, start, separator = self._text, quote.end(), self._separator
        # In `input("Password: ") + x + "a"`, the quote after the name closes a string.
        opening = quote[1] + quote[2]
        is_inside = self._before.replace(b"\\" + opening, b"").count(opening) % 2
        if is_inside and not separator["closed"]:
            return None
        stop = _end_of(_string_body(quote[1], quote[2]), text, start)
        if not text.startswith(opening, stop) and text[start:stop].count(b" "):
            return NamedValue(start, stop, False)
        scheme = _SCHEME.match(text, start, stop)
        value = text[(start := scheme.end() if scheme else start) : stop]
        if (separator["comma"] or separator["space"]) and not (scheme or self._follows_flag(value)):
            is_sql = self._name == b"PASSWORD" and separator["space"] and opening == b"'"
            is_secret = self._could_be_secret(value) if is_sql else self._is_clearly_secret(value)
            return NamedValue(start, stop, is_secret)
        # A constant that repeats its name, a label or a message is no secret.
        words = split_words(value[:_MAX_WORD])
        is_label = (
            not _MIXED.match(value)
            and _SECRET_WORDS.intersection(words)
            and (value.isupper() or value.istitle() or set(words) <= set(split_words(self._name)))
        )
        # A passphrase looks like a sentence, so under a password's name only text that mentions a secret is
        # prose.
        is_sentence = _SECRET_WORDS.intersection(words) or self._kind is not NameKind.PASSWORD
        is_prose = b" " in value and is_sentence and b"=" not in value and _is_prose(value)
        if value.count(b"`") < 2:
            value = _UNCLOSED_TEMPLATE.sub(b"", value[:_MAX_WORD]) + value[_MAX_WORD:]
        is_secret = not (is_label or is_prose) and self._could_be_secret(value, bool(scheme))
        return NamedValue(start, stop, is_secret)

    def _block(self, header: re.Match[bytes]) -> NamedValue:
        """A YAML scalar on the lines below its name."""
        text, start = self._text, header.end()
        indent = len(self._before) + 1
        stop = _end_of(re.compile(rb"(?: {%d}[^\n]*+\n?){0,200}+" % indent), text, start, 16 << 10)
        lines = text[start:stop]
        value = lines.strip()
        start += len(lines) - len(lines.lstrip())
        if header[0].strip():
            return NamedValue(start, start + len(value), self._could_be_secret(value), is_block=True)
        first = value.partition(b"\n")[0].rstrip()
        is_scalar = b" " not in first and not first.endswith(b":") and not _EXPRESSION.match(first)
        return NamedValue(start, start + len(first), is_scalar and self._is_clearly_secret(first))

    def _unquoted(self, start: int) -> NamedValue:
        text, separator = self._text, self._separator
        scheme = _SCHEME.match(text, start)
        start = scheme.end() if scheme else start
        is_own_line = self._line_start and not self._is_command and not separator["space"]
        pattern = _WHOLE_WORD if is_own_line else _INNER_WORDS if self._is_plural else _INNER_WORD
        stop = _end_of(pattern, text, start, _MAX_WORD)
        word = text[start:stop]
        if self._kind is NameKind.HEADER and separator["sign"] == b":" and (scheme or b"=" in word[1:]):
            pattern = _HEADER_VALUE if b"=" in word.rstrip(b"=") else _INNER_WORD
            is_secret = _is_literal(word) and (b"=" in word or not _is_prose(word))
            return NamedValue(start, _end_of(pattern, text, start) if is_secret else stop, is_secret)
        if len(word) == _MAX_WORD:
            is_secret = self._is_clearly_secret(word) if separator["space"] else self._could_be_secret(word)
            return NamedValue(start, _end_of(pattern, text, start) if is_secret else stop, is_secret)
        if _EXPRESSION.match(text[start : stop + (not is_own_line and text.startswith(b"(", stop))]):
            return NamedValue(start, stop, False)
        if not is_own_line and (text.startswith(b"(", stop) or re.match(rb"[\w.]+\[", word)):
            return NamedValue(start, stop, False)
        word = word.rstrip(b",;") if word.count(b"(") >= word.count(b")") else word.rstrip(b",;)")
        word = word.removesuffix(b'"') if word.count(b'"') == 1 else word
        stop = start + len(word)
        if separator["space"]:
            return NamedValue(start, stop, self._follows_flag(word) or self._is_clearly_secret(word))
        if is_own_line and self._kind is NameKind.PASSWORD and (more := _MORE_WORDS.match(text, stop)):
            phrase = text[start : more.end()]
            is_code = _CODE_WORDS.intersection(split_words(word))
            if not (_is_prose(phrase) or is_code) and self._could_be_secret(word):
                return NamedValue(start, more.end(), True)
        if self._name.endswith(word):  # As in `password=password`.
            return NamedValue(start, stop, False)
        is_data = self._is_data(word, stop) or not self._may_be_code(word, stop)
        return NamedValue(start, stop, is_data and self._could_be_secret(word, bool(scheme)))

    def _is_data(self, word: bytes, stop: int) -> bool:
        """Whether the surroundings are those of a format in which no value is a variable's name."""
        text = self._text
        if self._separator["pair"] or (self._is_bare_equals and self._before.endswith((b"?", b"&", b";"))):
            return True
        if self._separator["closed"] and word.isdigit():
            return True
        if text.startswith((b",", b")"), stop):
            return False
        if self._is_bare_equals and (self._name.isupper() or self._is_flag or self._is_command):
            return True
        if not self._line_start:  # A variable that is printed after a log's prefix.
            is_printed = self._separator[0] == b": " and self._name.isupper() and word.isalpha()
            return is_printed and word.islower() and bool(_LINE_END.match(text, stop))
        if self._is_bare_equals and not self._line_start["indent"]:
            return True
        return bool(_SECTION.search(text, max(0, self._start - 500), self._start))

    def _may_be_code(self, word: bytes, stop: int) -> bool:
        is_mixed, is_colon = _MIXED.match(word), self._separator["sign"] == b":"
        if not _IDENTIFIER.match(word):
            is_operation = re.search(rb"[(\[{\"'=|?]|^[-+/]|^0x|^\d+[a-zA-Z.]\d*\Z", word.rstrip(b"="))
            is_hyphenated = re.fullmatch(rb"\w++(?:-\w++){2,}", word)
            return not (is_mixed or is_hyphenated) and bool(is_operation or self._line_start is None)
        words = split_words(word)
        is_alone = bool(self._line_start and _LINE_END.match(self._text, stop))
        if is_mixed:
            has_few_digits = len(re.findall(rb"\d", word)) < 3 and not RANDOM_LOOKING.match(word)
            is_yaml = is_colon and is_alone and word[:1].islower() and b"." not in word
            return has_few_digits and not is_yaml and bool(_CODE_WORDS.intersection(words))
        if not is_alone or not word.replace(b"_", b"").isalnum():
            return True
        if is_colon and word.islower():
            return False
        is_indented = bool(self._line_start and self._line_start["indent"])
        is_assignment = not is_colon and (is_indented or b"." in self._name or b"_" in word)
        return is_assignment or len(word) < 6 or bool(_CODE_WORDS.intersection(words))

    def _follows_flag(self, value: bytes) -> bool:
        is_argument = self._is_command or self._separator["comma"]
        is_flag_value = self._is_flag and is_argument and not value.startswith(b"-")
        return bool(is_flag_value and self._could_be_secret(value))

    def _is_clearly_secret(self, value: bytes) -> bool:
        """A stricter test for a value after only a space or comma, where most words are prose."""
        implies_secret = self._kind is NameKind.PASSWORD or self._is_flag or self._name.lower() == b"bearer"
        is_word = re.fullmatch(rb"[A-Za-z0-9][\w+/=.~!@#$%^&*-]{6,}", value) and _MIXED.match(value)
        is_random = RANDOM_LOOKING.match(value) and self._kind in (NameKind.TOKEN, NameKind.HEADER)
        is_name = not is_random and _CODE_WORDS.intersection(split_words(value[:_MAX_WORD]))
        is_candidate = is_word and (implies_secret or is_random) and not is_name
        return bool(is_candidate and self._could_be_secret(value))

    def _could_be_secret(self, value: bytes, has_scheme: bool = False) -> bool:
        """Whether a literal could be a secret of the kind that the name suggests."""
        if self._kind is NameKind.PASSWORD and value.isdigit():
            return len(value) > (5 if self._separator[0].startswith(b" ") else 3)
        if not _is_literal(value):
            return False
        if has_scheme or self._kind is NameKind.PASSWORD:
            return len(value) > 2
        if self._kind is NameKind.HEADER:
            return not re.fullmatch(rb"[a-z.]*", value) or value.isalpha()
        if self._kind is NameKind.TOKEN:
            is_one_word = not re.search(rb"[ <\[(]", value)
            return is_one_word and bool(_MIXED.match(value) or _LONG_WORD.fullmatch(value))
        if self._kind is NameKind.QUALIFIED and self._is_bare_equals and self._name.isupper():
            return len(value) >= 8 and b" " not in value and not value.isdigit()
        if self._kind in (NameKind.KEY, NameKind.QUALIFIED):
            return bool(_MIXED.match(value) and re.fullmatch(rb"(?!0x\w{1,16}\Z)[\w+/=$.,!@#-]{8,}", value))
        is_in_url = self._is_bare_equals and self._before.endswith((b"?", b"&", b"; ", b": "))
        if is_in_url and self._name == b"key":
            return bool(_MIXED.match(value)) and b"." not in value
        return _is_random(value) and (is_in_url or self._name.lower() == b"key") and b"/" not in value[:12]


def _is_random(value: bytes) -> bool:
    return bool(RANDOM_LOOKING.match(value.replace(b"%", b""))) and len(re.findall(rb"\d+", value)) > 2


def _string_body(escapes: bytes, quote: bytes) -> re.Pattern[bytes]:
    """Matches up to the closing quote. `escapes` are the backslashes before the opening one."""
    if escapes:
        count = len(escapes)
        return re.compile(rb"(?:[^\\\r\n%s]++|\\{%d,}+.|\\++[^\n%s])*+" % (quote[:1], count + 1, quote[:1]))
    if len(quote) == 3:
        return re.compile(rb"[^%s]*+" % quote[:1])
    return re.compile(rb"(?:[^\\\r\n%s]++|\\.|%s%s(?=\w))*+" % (quote, quote, quote))


def _end_of(pattern: re.Pattern[bytes], text: bytes, start: int, limit: int | None = None) -> int:
    found = pattern.match(text, start, len(text) if limit is None else start + limit)
    return found.end() if found else start


def _is_literal(value: bytes) -> bool:
    value = value[:_MAX_WORD]
    is_dollar_word = re.match(rb"\$(?:\d\w|[a-z]+\d)", value)
    is_placeholder = _PLACEHOLDER.match(value) or _TEMPLATE.search(value)
    return not is_placeholder and bool(is_dollar_word or not is_harmless(value))


def _is_prose(value: bytes) -> bool:
    words = value[:_MAX_WORD].lower().split()
    has_plain_word = _PROSE_WORDS.intersection(word.strip(b".,:") for word in words)
    return bool(has_plain_word) and not any(map(_MIXED.match, words[:1]))
