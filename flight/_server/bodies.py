"""Reads a request's JSON within a bound on memory, whatever its shape and however many arrive at once."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from tracewake.flight._errors import FlightError, TooLargeError
from tracewake.flight._steps import MAX_STEP_BYTES, Report, report_from_json

T = TypeVar("T")

MAX_CONTAINERS = 100_000
"""The most lists and objects in a step. Each takes 2 bytes to send, but about 80 in memory."""
_MAX_SENT_BYTES = 6 * MAX_STEP_BYTES
"""The limit on a step as sent, without its screenshot. A JSON escape takes six bytes for one character."""
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NULL = Raw(b"null")


class _ScreenshotOnly(Struct):
    screenshot: Raw = _NULL


class _ChatRequest(Struct):
    messages: Raw = _NULL
    stream: Raw = _NULL


def parse_json(body: bytes | Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except ValueError as error:
        raise FlightError(f"the request cannot be read: {error}") from error
    except RecursionError as error:
        raise FlightError("the request is nested too deeply") from error


def parse_step(body: bytes) -> Report:
    """Parse a step, checking its size first: decoding 23 MB of empty lists would take 600 MiB."""
    if len(body) > 2 * MAX_CONTAINERS:
        _check_sizes(body)
    fields = parse_json(body, dict[str, Raw])
    kinds: dict[str, Any] = {"screenshot": bytes | None}
    return report_from_json({name: parse_json(raw, kinds.get(name, Any)) for name, raw in fields.items()})


def check_chat_request(body: bytes) -> None:
    """Validate a chat completion request without decoding its messages, which are only forwarded."""
    request = parse_json(body, _ChatRequest)
    if bytes(memoryview(request.messages)[:1]) != b"[":
        raise FlightError("send a chat completion request, with its messages")
    if bytes(request.stream) not in (b"null", b"false", b"0"):
        raise FlightError("a receipt is for one whole response, so stream must be false")


def _check_sizes(body: bytes) -> None:
    sent = len(body) - len(parse_json(body, _ScreenshotOnly).screenshot)
    # Punctuation is stored as it was sent, so the stored step is at least this long.
    if sent > _MAX_SENT_BYTES or _count(body, b'[]{},:"') > MAX_STEP_BYTES:
        raise TooLargeError(f"the step is past the limit of {MAX_STEP_BYTES:,} bytes, without its screenshot")
    if _count(body, b"[{") > MAX_CONTAINERS and _count(_STRING.sub(b"", body), b"[{") > MAX_CONTAINERS:
        raise TooLargeError(f"the step is past the limit of {MAX_CONTAINERS:,} lists and objects")


def _count(text: bytes, characters: bytes) -> int:
    return sum(map(text.count, characters))
