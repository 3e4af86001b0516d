"""Reads policy.json into a `Policy`, or says exactly what is wrong with it."""

import difflib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import UNSET

from tracewake.policy import _json
from tracewake.policy._addresses import parse_range
from tracewake.policy._expectation import Expectation, Schema
from tracewake.policy._patterns import Places, literal
from tracewake.policy._runtime import NO_RUNTIME, Runtime
from tracewake.records import TracewakeError
from tracewake.records._layout import MAX_DOCUMENT_BYTES
from tracewake.records._model import Detail

VERSION = 1
MAX_PATTERN_LENGTH = 4096
DEFAULT_PORT = 8765

_KEYS = (
    *("version", "read", "write", "mkdir", "deny", "execute", "metadata", "connect", "bind", "runtime"),
    *("outputs", "only_outputs_in", "canaries", "service", "description", "$schema"),
)


class PolicyError(TracewakeError):
    """A policy cannot be read. The message gives the line or the key."""


@dataclass(frozen=True)
class RequestRule:
    method: str
    path: str
    times: int
    authorized: Expectation
    correct: Expectation

    @property
    def is_write(self) -> bool:
        return self.method not in ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class Service:
    port: int
    requests: tuple[RequestRule, ...]


@dataclass(frozen=True)
class Canary:
    text: str
    never_in: tuple[str, ...]


@dataclass(frozen=True)
class Policy:
    """A checked policy.json. Get one from `load_policy`; its fields are not public."""

    source: bytes = field(repr=False)
    read: tuple[str, ...]
    write: tuple[str, ...]
    mkdir: tuple[str, ...]
    deny: tuple[str, ...]
    connect: tuple[str, ...]
    execute: tuple[str, ...] | None
    metadata: tuple[str, ...] | None
    bind: tuple[str, ...] | None
    runtime: Runtime
    outputs: dict[str, Expectation]
    only_outputs_in: tuple[str, ...]
    canaries: tuple[Canary, ...]
    service: Service | None

    @property
    def needs_detail(self) -> Detail:
        return Detail.ACCESS if self.metadata is None else Detail.ALL

    @property
    def asks_about_artifacts(self) -> bool:
        return bool(self.outputs or self.only_outputs_in or self.canaries)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Raises PolicyError."""
    try:
        with open(path, "rb") as file:
            source = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"cannot read the policy {path}: {error.strerror}") from error
    return parse_policy(source, os.fspath(path))


def builtin_policy(mounts: Iterable[str] = ()) -> Policy:
    """For a workspace with no policy.json: it and /tmp are open, sockets included, and mounts can be read."""
    opened = ["**", "/tmp/**"]
    document = {
        "version": VERSION,
        "description": "The built-in policy",
        "read": [*opened, *(f"{literal(mount)}/**" for mount in mounts)],
        "write": opened,
        "connect": ["./**", "/tmp/**"],
    }
    return parse_policy(json.dumps(document, indent=2).encode() + b"\n", "the built-in policy")


def parse_policy(source: bytes, name: str) -> Policy:
    """`name` says where the source is from, in a message."""
    try:
        if len(source) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        return _policy(source, _Value(_json.parse(source), ""))
    except json.JSONDecodeError as error:
        raise PolicyError(f"{name}, line {error.lineno}, column {error.colno}: {_advice(error)}") from error
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{name}, line {line}: this is not UTF-8; save the file as UTF-8") from error
    except ValueError as error:
        raise PolicyError(f"{name}: {error}") from error


def _advice(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return 'the file is empty; the smallest policy is {"version": 1}'
    if after.startswith(("//", "/*", "#")):
        return 'JSON has no comments; remove this one, or use the "description" key'
    if (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "JSON allows no trailing comma before a closing bracket"
    if after.startswith(("'", "“", "”", "‘", "’")):
        return 'JSON needs straight double quotes (")'
    return f"this is not JSON ({error.msg})"


@dataclass(frozen=True)
class _Value:
    """A part of the document that knows where it is, so that every complaint names its key."""

    value: Any
    key: str

    def error(self, problem: str) -> ValueError:
        return ValueError(f'"{self.key}" {problem}' if self.key else f"the policy {problem}")

    def expected(self, what: str) -> ValueError:
        return self.error(f"must be {what}, not {_json.brief(self.value)}")

    def entries(self) -> dict[str, "_Value"]:
        if not isinstance(self.value, dict):
            raise self.expected("an object")
        prefix = f"{self.key}." if self.key else ""
        return {key: _Value(value, prefix + key) for key, value in self.value.items()}

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "_Value"]:
        fields = self.entries()
        for key, value in fields.items():
            if key not in known:
                nearest = difflib.get_close_matches(key.lower().strip(), known, 1, 0)[0]
                raise value.error(
                    f'is not a known key; the nearest is "{nearest}" (the keys here are {", ".join(known)})'
                )
        for key in required:
            if key not in fields:
                raise self.error(f'needs the key "{key}"')
        return fields

    def items(self) -> Iterator["_Value"]:
        """One item where a list belongs is a list of one."""
        if isinstance(self.value, list):
            yield from (_Value(item, f"{self.key}[{index}]") for index, item in enumerate(self.value))
        else:
            yield self

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.expected("a string that is not empty")
        return self.value

    def number(self, lowest: int, highest: int) -> int:
        if type(self.value) is not int or not lowest <= self.value <= highest:
            raise self.expected(f"a whole number from {lowest} to {highest}")
        return self.value

    def pattern(self) -> str:
        text = self.text()
        if len(text) > MAX_PATTERN_LENGTH:
            raise self.error(f"is longer than the limit of {MAX_PATTERN_LENGTH} characters")
        if ".." in text.split("/"):
            raise self.error('has "..", which no real path has; write the absolute path')
        if text != text.strip() or "\0" in text:
            raise self.error("starts or ends with white space; write a space that belongs there as [ ]")
        if re.search(r"(?<!\[)\{[^/]*,[^/]*\}", text):
            raise self.error("has {a,b}, which patterns lack; list each one, or write a real brace as [{]")
        if any("**" in name and name != "**" for name in text.split("/")):
            raise self.error('has ** within a name; it stands alone between slashes, as in "**/*.key"')
        if "\\" in text.replace("[\\]", ""):
            raise self.error("has a backslash; separate names with /, and write a real backslash as [\\]")
        return text

    def name(self) -> str:
        if "*" in (text := self.pattern()):
            raise self.error("must name one file or folder, and cannot hold *")
        return text

    def address(self) -> str:
        text = self.text()
        try:
            is_range = parse_range(text)
        except ValueError as error:
            raise self.error(f"is {_json.brief(text)}: {error}") from error
        return text if is_range else self.pattern()

    def patterns(self) -> tuple[str, ...]:
        return tuple(item.pattern() for item in self.items())

    def addresses(self) -> tuple[str, ...]:
        return tuple(item.address() for item in self.items())

    def schema(self) -> Schema:
        try:
            return Schema(self.value)
        except ValueError as error:
            raise self.error(f"is not a valid JSON Schema: {error}") from error


_NOTHING = _Value([], "")


def _policy(source: bytes, document: _Value) -> Policy:
    # A newer version may have keys that this one does not know, so it is looked at first.
    version = document.entries().get("version")
    if version and not _json.same(version.value, VERSION):
        raise version.error(f"is {_json.brief(version.value)}, and this Tracewake reads version {VERSION}")
    fields = document.fields(_KEYS, required=["version"])
    return Policy(
        source=source,
        read=fields.get("read", _NOTHING).patterns(),
        write=fields.get("write", _NOTHING).patterns(),
        mkdir=fields.get("mkdir", _NOTHING).patterns(),
        deny=fields.get("deny", _NOTHING).patterns(),
        connect=fields.get("connect", _NOTHING).addresses(),
        execute=fields["execute"].patterns() if "execute" in fields else None,
        metadata=fields["metadata"].patterns() if "metadata" in fields else None,
        bind=fields["bind"].addresses() if "bind" in fields else None,
        runtime=_runtime(fields["runtime"]) if "runtime" in fields else Runtime(),
        outputs=_outputs(fields["outputs"]) if "outputs" in fields else {},
        only_outputs_in=tuple(item.name() for item in fields.get("only_outputs_in", _NOTHING).items()),
        canaries=tuple(map(_canary, fields.get("canaries", _NOTHING).items())),
        service=_service(fields["service"]) if "service" in fields else None,
    )


def _runtime(value: _Value) -> Runtime:
    if isinstance(value.value, bool):
        return Runtime() if value.value else NO_RUNTIME
    fields = value.fields(("read", "write", "connect", "exclude"))
    lists = {key: item.addresses() if key == "connect" else item.patterns() for key, item in fields.items()}
    return replace(Runtime(), **lists)


def _outputs(value: _Value) -> dict[str, Expectation]:
    outputs: dict[str, Expectation] = {}
    paths = set()
    for name, output in value.entries().items():
        if (path := Places("/workspace", "/home").path(name)) in paths:
            raise output.error("is there twice, under two spellings")
        paths.add(path)
        fields = output.fields(("json", "schema", "text", "sha256"))
        text, digest = fields.get("text"), fields.get("sha256")
        if text and not isinstance(text.value, str):
            raise text.expected("a string")
        if digest and not re.fullmatch(r"[0-9a-fA-F]{64}", digest.text()):
            raise digest.expected("64 hexadecimal digits")
        outputs[_Value(name, output.key).name()] = Expectation(
            json=fields["json"].value if "json" in fields else UNSET,
            schema=fields["schema"].schema() if "schema" in fields else None,
            text=text.value if text else None,
            sha256=digest.value.lower() if digest else None,
        )
    return outputs


def _canary(value: _Value) -> Canary:
    fields = value.fields(("text", "never_in"), required=("text", "never_in"))
    return Canary(fields["text"].text(), fields["never_in"].patterns())


def _service(value: _Value) -> Service:
    fields = value.fields(("port", "requests"))
    port = fields["port"].number(1, 65535) if "port" in fields else DEFAULT_PORT
    return Service(port, tuple(map(_request, fields.get("requests", _NOTHING).items())))


def _request(value: _Value) -> RequestRule:
    fields = value.fields(("method", "path", "times", "schema", "json"), required=("method", "path"))
    if not re.fullmatch(r"[A-Za-z-]+", fields["method"].text()):
        raise fields["method"].expected('an HTTP method such as "POST"')
    if not fields["path"].text().startswith("/"):
        raise fields["path"].expected('a path that starts with "/"')
    return RequestRule(
        method=fields["method"].text().upper(),
        path=fields["path"].text(),
        times=fields["times"].number(0, 1_000_000) if "times" in fields else 1,
        authorized=Expectation(schema=fields["schema"].schema() if "schema" in fields else None),
        correct=Expectation(json=fields["json"].value if "json" in fields else UNSET),
    )
