"""Untrusted text for a page or an XML file, the same under every version of Python.

`printable` asks Python's Unicode tables, which grow with each version, so a page that relied on it alone
would not verify under another.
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
    """Spell out control, direction and zero-width characters, and bytes that are not UTF-8."""
    return _HIDDEN.sub(lambda found: printable(found[0], keep=keep), text)


def line(text: str | bytes, limit: int = MAX_LINE, keep: str = "") -> str:
    """The middle of a long text gives way, since a path ends with what matters most."""
    text = decode(text) if isinstance(text, bytes) else text
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
    return visible(text, keep)


def block(text: str | bytes, limit: int) -> str:
    return line(text, limit, keep="\n\t")


def words(text: str) -> str:
    """For text that may have been through `printable` or `repr`: a young character is always spelt out."""
    if not text.isascii():
        text = "".join(ascii(c)[1:-1] if ucd_3_2_0.category(c) == "Cn" else c for c in text)
    return line(text, 2 * MAX_LINE)
