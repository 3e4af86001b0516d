"""Reads a file that a person wrote (a policy, a plan, a lesson), however their editor saved it."""

import codecs
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from tracewake.policy._parsing import strict_json
from tracewake.records import TracewakeError
from tracewake.records._format.layout import MAX_DOCUMENT_BYTES

MAX_ITEMS = 100_000

# The UTF-32-LE byte order mark starts with that of UTF-16-LE, so UTF-32 is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def read_source(
    path: str | os.PathLike[str],
    kind: str,
    error: type[TracewakeError] = TracewakeError,
    limit: int = MAX_DOCUMENT_BYTES,
) -> bytes:
    """Read a file, up to one byte past `limit`, so that `text_of` can tell that it is too large."""
    try:
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as failure:
        raise error(f"cannot read the {kind} {path}: {failure.strerror}") from failure


def encoding_of(source: bytes) -> str:
    """The codec for a file's bytes. It keeps a byte order mark, so encoding the text gives the same bytes."""
    encoding = next((name for mark, name in _MARKS.items() if source.startswith(mark)), None)
    if encoding is None and 0 in source[:2]:
        encoding = "utf-16-le" if source[0] else "utf-16-be"
    return encoding or "utf-8"


def text_of(source: bytes, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """Decode a file's bytes, and convert every line ending to a line feed. Raises ValueError."""
    if len(source) > limit:
        raise ValueError(f"it is larger than the limit of {limit:,} bytes")
    try:
        text = source.decode(encoding_of(source))
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def naming(name: object, error: type[TracewakeError] = TracewakeError) -> Iterator[None]:
    """Re-raise a ValueError from parsing a document as `error`, prefixed with the document's name."""
    try:
        yield
    except json.JSONDecodeError as fault:
        raise error(f"{name}, line {fault.lineno}, column {fault.colno}: {_advice(fault)}") from fault
    except ValueError as fault:
        raise error(f"{name}: {fault}") from fault


def _advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return 'the file is empty; start with {"version": 1}'
    if after.startswith("```"):
        return "this is Markdown's fence around the JSON; remove the lines with ```"
    if after.startswith(("//", "/*", "#")):
        return 'JSON has no comments; remove this one, or use the "description" key'
    if (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "JSON allows no trailing comma before a closing bracket"
    if after.startswith(("'", "“", "”", "‘", "’")):
        return 'JSON needs straight double quotes (")'
    if after and not after[0].isprintable():
        return f"JSON does not allow the character U+{ord(after[0]):04X} here, which an editor may not show"
    if "escape" in error.msg:
        return "a backslash starts an escape in JSON; separate names with /, and write a real one twice"
    return f"this is not JSON ({error.msg})"


class ConfigValue(Struct, frozen=True):
    """A value in a JSON document with its key path, so that every error message can name the key."""

    value: Any
    key: str = ""
    kind: str = "document"

    @classmethod
    def of(cls, source: bytes, kind: str) -> Self:
        """Parse a whole document. Like every method here, raises ValueError, for `naming` to catch."""
        return cls(strict_json.parse(text_of(source)), kind=kind)

    def error(self, problem: str) -> ValueError:
        return ValueError(f'"{self.key:.200}" {problem}' if self.key else f"the {self.kind} {problem}")

    def expected(self, what: str) -> ValueError:
        return self.error(f"must be {what}, not {strict_json.brief(self.value)}")

    def require_version(self, version: int) -> None:
        """Check the version. Call this before `fields`, which would reject a newer version's keys first."""
        found = self.entries().get("version")
        if found and isinstance(found.value, str):
            raise found.expected(f"the number {version}, with no quotes")
        if found and not strict_json.same(found.value, version):
            given = strict_json.brief(found.value)
            raise found.error(f"is {given}, and this Tracewake reads version {version}")

    def entries(self) -> dict[str, Self]:
        if not isinstance(self.value, dict):
            raise self.expected("an object")
        self._limit_items()
        prefix = f"{self.key}." if self.key else ""
        return {key: replace(self, value=value, key=prefix + key) for key, value in self.value.items()}

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Self]:
        fields = self.entries()
        for key, value in fields.items():
            if key not in known:
                import difflib

                nearest = difflib.get_close_matches(key[:60].lower().strip(), known, 1, 0)[0]
                advice = f'the nearest is "{nearest}" (the keys here are {", ".join(known)})'
                raise value.error(f"is not a known key; {advice}")
        for key in required:
            if key not in fields:
                raise self.error(f'needs the key "{key}"')
        return fields

    def items(self) -> Iterator[Self]:
        """Iterate over a list. A single value is treated as a list of one."""
        if not isinstance(self.value, list):
            yield self
            return
        self._limit_items()
        for index, item in enumerate(self.value):
            yield replace(self, value=item, key=f"{self.key}[{index}]")

    def _limit_items(self) -> None:
        if len(self.value) > MAX_ITEMS:
            raise self.error(f"has more than the limit of {MAX_ITEMS:,} items")

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.expected("a string that is not empty")
        return self.value

    def number(self, lowest: int, highest: int) -> int:
        if type(self.value) is not int or not lowest <= self.value <= highest:
            raise self.expected(f"a whole number from {lowest} to {highest}")
        return self.value
