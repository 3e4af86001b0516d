"""Turns a file name into a pattern: either exact, or with wildcards for parts that look random."""

import re

from tracewake.policy._matching.paths import literal

_EXTENSION = re.compile(r"(?<=.)\.[a-z][a-z0-9]{0,4}\Z")
_TEMPFILE = re.compile(r"[a-z0-9_]{8}\Z")
"""The random suffix from Python's tempfile. An underscore in it would otherwise be read as a separator."""
_KNOWN = re.compile(r"(#(?=\d+\Z)|tmp(?=[\w.]{6})|(sed|cc|st)(?=\w{6}(\.|\Z))(?![a-z]+(\.|\Z))|pip-|npm-)")
"""How the temporary names of the kernel, tempfile, mktemp, sed, gcc, binutils, pip and npm start."""
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{5}|q[^ul]|j[^aeious]|[^aeiouy]x|[vwz][^aeiouylnrsz]|\A[^aeiouy]{4}")
_VARIES = "\0"


def exact(name: str) -> str:
    # The parser refuses bare white space at a pattern's edge.
    return re.sub(r"\A\s|\s\Z", r"[\g<0>]", literal(name).removeprefix("./"))


def extension(name: str) -> str:
    return match[0] if (match := _EXTENSION.search(name)) else ""


def generalised(name: str, *, temporary: bool) -> str:
    """Replace numbers and non-words with wildcards. In a `temporary` name, also a tempfile suffix."""
    suffix = extension(name)
    stem = name.removesuffix(suffix)
    if known := _KNOWN.match(name):
        return f"{known[0]}*{suffix if len(stem) > known.end() + 5 else ''}"
    tail = _TEMPFILE.search(stem)
    if temporary and tail and (tail.start() == 0 or not _are_words(tail[0], stem)):
        masked = re.sub(r"[A-Za-z0-9]+", _mask, stem[: tail.start()]) + _VARIES
    else:
        masked = re.sub(r"[A-Za-z0-9]+", _mask, stem)
    if _VARIES not in masked:
        return exact(name)
    if not re.search(r"[^\W_]", masked) and not stem.isdigit():
        # Use `?`s, because a bare `*` would match every other file in the directory too.
        return "?" * len(stem) + suffix
    pattern = re.sub(f"{_VARIES}([-_.:]*{_VARIES})*", "*", exact(masked + suffix))
    return "[0-9]" + pattern if stem.isdigit() else pattern


def _are_words(tail: str, stem: str) -> bool:
    """Whether every word of `stem` that overlaps its `tail` looks like a real word."""
    words = re.split(r"[-_.]", stem)[-tail.count("_") - 1 :]
    return all(len(it) > 2 and it.isalpha() and not _UNPRONOUNCEABLE.search(it.lower()) for it in words)


def _mask(match: re.Match[str]) -> str:
    token = match[0]
    if token.isdigit() or re.fullmatch(r"\d+T\d+Z?", token):
        return _VARIES
    if len(token) < 6 and not re.fullmatch(r"(?=.*\d)[0-9a-f]{4,}", token):
        return token
    letters = token.rstrip("0123456789")
    words = _WORD.findall(letters)
    if "".join(words) != letters or any(_UNPRONOUNCEABLE.search(word.lower()) for word in words):
        return _VARIES
    if letters == token:
        return token
    return letters + _VARIES if len(letters) > 3 else _VARIES
