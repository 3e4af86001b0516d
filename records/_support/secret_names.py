"""Decides from a name alone whether its value may be a secret.

`is_secret_name` is for a name that is known to be a variable, flag or header. `name_kind` is for a name
found in free text, where it may be code or prose, and so also says what the value must look like.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from tracewake.records._support.lazy_regex import lazy_regex


class NameKind(Enum):
    """What a value must look like to count as a secret under a name."""

    PASSWORD = auto()
    """`DB_PASSWORD`, `apiKey`: any literal."""
    HEADER = auto()
    """`Authorization`, `Cookie`: any literal, which may have several words."""
    TOKEN = auto()
    """`token`, `auth`: parsers use these names too, so the value must be long or hold a digit."""
    KEY = auto()
    """`stripe_key`, `tokens`: letters and digits."""
    QUALIFIED = auto()
    """`TOKEN_GITHUB`, `password_hash`: as KEY, or in a variable any word of eight bytes or more."""
    RANDOM = auto()
    """`key`, `sig`: 16 or more letters and digits."""


_SWITCH_PREFIXES = rb"no|use|with|show|skip|ask"
_OTHER_KEYS = rb"public|config|sort|cache|primary|foreign|partition|idempotency"
_ATTRIBUTE_SUFFIXES = rb"file|path|dir|name|id|arn|stdin|cmd|command|length"
"""Words that make a name harmless, as in `--no-password`, `sort_key` and `password_file`."""
_SECRET_NAME = lazy_regex(
    rb"""(?ix) (secret|passw(or)?d|passphrase) (?! .*(%s)\Z)
    | (token|apikey|credentials?|authorization|cookie|.[_.-]pwd|(\A|[_.-])(key|pass|auth|pat|jwt|bearer))
      ([_-]?\d+|[_-](base|value|b64|base64))?\Z"""
    % _ATTRIBUTE_SUFFIXES
)
_PLAIN_NAME = lazy_regex(rb"(?i)\A(%s)[_-]|(%s)[_.-]key" % (_SWITCH_PREFIXES, _OTHER_KEYS))
MAX_NAME_BYTES = 200
_QUALIFIER = rb"(?:base|value|data|string|b64|base64|prod|production|staging|dev|test|live|old|new)"
_NUMBERED = rb"(?:[_-]?\d{1,3}|[_-]?%s)?" % _QUALIFIER
NAME_ENDS = {
    **dict.fromkeys((b"secret", b"pass", b"token", b"key"), rb"[\w.-]{0,40}+"),
    **dict.fromkeys((b"cookie", b"pwd", b"pw", b"pat", b"jwt", b"bearer"), _NUMBERED),
    b"auth": rb"(?:orization)?",
    b"credential": rb"s?",
    b"sig": rb"(?:nature)?(?==)",
    b"sess": rb"(?:ion)?_?(?:id)?(?==)",
}
"""For each keyword, a pattern for the rest of the name. Separate searches are faster than one alternation."""
_NAME_WORD = lazy_regex(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
HARMLESS_NAME = lazy_regex(
    rb"""(?x) \A(%s|is|has)_ | (\A|_)(bos|eos|pad|unk|sep|cls|mask|page|next)_token
    | (%s|pub|host|gpg)_key
    | _(%s|url|uri|ref|type|env|field|label|header|prefix
        |endpoint|provider|backend|manager|algorithm|hasher|model?|format|pattern|regex|policy|scope|issuer
        |audience|expiry|expires|expiration|lifetime|ttl|timeout|at|limit|count|size|usage)s?\Z"""
    % (_SWITCH_PREFIXES, _OTHER_KEYS, _ATTRIBUTE_SUFFIXES)
)
_NAME_KINDS = {
    NameKind.HEADER: rb"(\A|_)(authorization|cookie)\Z",
    NameKind.PASSWORD: rb"""(?x) (passw(or)?ds?|passphrases?|secret|_pwd?
        | (db|smtp|mail|user|admin|ssh|require)_?pass
        | (api|secret|access|private|account|master|signing|encryption|license)_?keys?
        | (api|auth|access|refresh|session|bearer|bot|private|security)_?tokens?) \Z""",
    NameKind.TOKEN: rb"(token|credentials?|(\A|_)(pass|pwd|auth|pat|jwt|bearer))\Z",
    NameKind.RANDOM: rb"\Akey\Z|(\A|_)(sig|signature)\Z|sess(ion)?_?(id)?\Z",
    NameKind.KEY: rb"_key\Z|(\A|_)(secrets|tokens)\Z",
    NameKind.QUALIFIED: rb"(\A|_)(secret|passw(or)?d|token|(api|access|private)_?key)_",
}


def is_secret_name(name: bytes) -> bool:
    return len(name) <= MAX_NAME_BYTES and bool(_SECRET_NAME.search(name)) and not _PLAIN_NAME.search(name)


@lru_cache(maxsize=4096)
def name_kind(name: bytes) -> NameKind | None:
    words = re.sub(rb"_(b|%s)\Z" % _QUALIFIER, b"", b"_".join(split_words(name)))
    if HARMLESS_NAME.search(words):
        return None
    return next((kind for kind, pattern in _NAME_KINDS.items() if re.search(pattern, words)), None)


def split_words(name: bytes) -> list[bytes]:
    return [word.lower() for word in _NAME_WORD.findall(name)]
