"""Escapes and shortens untrusted text for HTML or XML, with the same result in every version of Python.

`printable` uses Python's Unicode tables, which grow with each version. A page that relied on it alone would
not verify under another version.
"""

import re
from unicodedata import ucd_3_2_0

from tracewake.records._support.text import decode, printable

_HIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    "\ufff9-\ufffb\ufffe\uffff\U000e0000-\U000e007f]"
)
MAX_LINE = 400


def visible(text: str, keep: str = "") -> str:
    """Escape control, direction and zero-width characters, and bytes that are not UTF-8."""
    return _HIDDEN.sub(lambda found: printable(found[0], keep=keep), text)


def visible_json(value: object, keep: str = "") -> object:
    """Apply `visible` to every string in a JSON value. Consumers of JSON reject lone surrogates."""
    if isinstance(value, dict):
        return {key: visible_json(item, keep) for key, item in value.items()}
    if isinstance(value, list):
        return [visible_json(item, keep) for item in value]
    return visible(value, keep) if isinstance(value, str) else value


def line(text: str | bytes, limit: int = MAX_LINE, keep: str = "") -> str:
    """Escape text, and cut the middle out of a long one, since the end of a path matters most."""
    text = decode(text) if isinstance(text, bytes) else text
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
    return visible(text, keep)


def block(text: str | bytes, limit: int) -> str:
    return line(text, limit, keep="\n\t")


def explanation(text: str) -> str:
    """Like `line`, for text that `printable` or `repr` may have escaped, depending on Python's version.

    Characters newer than Unicode 3.2 are always escaped, so every version gives the same result.
    """
    if not text.isascii():
        text = "".join(ascii(c)[1:-1] if ucd_3_2_0.category(c) == "Cn" else c for c in text)
    return line(text, 2 * MAX_LINE)
