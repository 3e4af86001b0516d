"""Formats text for JSON and terminals. Paths and arguments are bytes, and may hold any byte."""

_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def decode(name: bytes) -> str:
    """Lossless: a byte that is not UTF-8 becomes U+DC80 to U+DCFF, as in PEP 383."""
    return name.decode("utf-8", "surrogateescape")


def encode(name: str) -> bytes:
    """The inverse of `decode`. Other lone surrogates can only come from a forged file."""
    try:
        return name.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return name.encode("utf-8", "surrogatepass")


def printable(text: bytes | str, *, keep: str = "") -> str:
    """Escape control and invisible characters, except those in `keep`."""
    if isinstance(text, bytes):
        text = decode(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else _escape(c) for c in text)


def _escape(character: str) -> str:
    code = ord(character)
    if character in _NAMED_ESCAPES:
        return _NAMED_ESCAPES[character]
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def truncate(text: str, limit: int) -> str:
    """Cut text to at most `limit` characters. If any were cut, the last one is "…"."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def relative(path: bytes, workspace: bytes) -> bytes:
    """Drop the workspace from the front of a path inside it."""
    if path == workspace:
        return b"."
    return path.removeprefix(workspace + b"/")


def short(path: bytes, workspace: bytes) -> str:
    """Format a path for display: relative to the workspace, and safe to print."""
    return printable(relative(path, workspace))


def size(count: int) -> str:
    """1536 -> '1.5 KiB'."""
    if count < 1024:
        return f"{count} B"
    value = count / 1024
    for unit in ("KiB", "MiB", "GiB"):
        if value < 1024:
            return f"{round(value, 1):g} {unit}"
        value /= 1024
    return f"{round(value, 1):g} TiB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
