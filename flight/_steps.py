"""Parses and validates a step from a client, before any of it is written."""

import json
import re
from collections.abc import Mapping
from enum import StrEnum
from hashlib import sha256
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from tracewake.flight._errors import FlightError, TooLargeError
from tracewake.policy._judging.declared_effects import objection_to
from tracewake.policy._parsing.strict_json import is_deeper
from tracewake.records._chain.entries import Action, Decision, Observation, Result, Screenshot

MAX_STEP_BYTES = 1 << 20
"""The limit on a step's size as JSON, without its screenshot."""
MAX_SCREENSHOT_BYTES = 16 << 20
MAX_DEPTH = 32
MAX_DECLARED = 1000

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)

T = TypeVar("T")
Fields = Mapping[str, Any]


class StepState(StrEnum):
    """A step's progress. `HELD`, `APPROVED` and `DENIED` occur only if a guard matches its action."""

    HELD = "held"
    APPROVED = "approved"
    """Send the step again with its id to continue."""
    DENIED = "denied"
    STARTED = "started"
    """The action is recorded and may be performed. Its result is not recorded yet."""
    DONE = "done"


class Step(Struct, frozen=True):
    """The current state of a recorded step."""

    number: int
    id: str
    state: StepState
    guard: str = ""
    """The names of the guards that held the step, if any did."""
    action: Action | None = None
    """The action that was held."""
    repeated: bool = False
    """This was a retry, and nothing was added to the chain."""


class Report(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One step. Send it again with the same id to retry it, to add its result, or once it is approved."""

    id: Annotated[str, Meta(max_length=200)] = ""
    observation: Observation | None = None
    decision: Decision | None = None
    action: Action | None = None
    """By default the decision's action and target."""
    result: Result | None = None
    screenshot: bytes | None = None
    """PNG, JPEG, WebP or GIF. Only its hash and a thumbnail are kept."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Report).decode
_KINDS: tuple[type[Struct], ...] = (Observation, Decision, Action, Result)
_PLAIN = frozenset({*_KINDS, type(None)})


def make_report(id: str, parts: tuple[Any, ...], screenshot: bytes | None) -> Report:
    """`parts` are the observation, decision, action and result, each as its class, a mapping or None."""
    if not _PLAIN.issuperset(map(type, parts)):
        parts = tuple(map(with_extra, parts, _KINDS))
    # Constructing a Struct checks no types. Encoding and decoding it checks them as the verifier will.
    try:
        report = _decode(_encode_within_limit(Report(id, *parts), "the step"))
        if report.decision and report.decision.confidence is None and _confidence(parts[1]) is not None:
            raise ValueError("the confidence is not a number")  # JSON has no NaN, so it became null.
    except (TypeError, ValueError, OverflowError) as error:
        raise FlightError(f"the step cannot be recorded: {error}") from error
    except RecursionError as error:
        raise FlightError(f"the step is nested more than {MAX_DEPTH} levels deep") from error
    observation, decision, action, result = report.observation, report.decision, report.action, report.result
    for part in (observation, decision, action, result):
        if part is not None and part.extra and is_deeper(part.extra, MAX_DEPTH):
            raise FlightError(f"the step is nested more than {MAX_DEPTH} levels deep")
    if observation and observation.screenshot and (screenshot or observation.screenshot.thumbnail):
        raise FlightError("give either a screenshot, or only its sha256 in the observation")
    if screenshot is not None:
        shot = Screenshot(_digest(screenshot))
        observation = msgspec.structs.replace(observation or Observation(), screenshot=shot)
    if action is None and decision and decision.action:
        action = Action(decision.action, decision.target)
    if action is None and (result or not (observation or decision)):
        raise FlightError("a result needs an action" if result else "the step is empty")
    if action and action.declares:
        if sum(map(len, msgspec.structs.astuple(action.declares))) > MAX_DECLARED:
            raise TooLargeError(f"an action can declare at most {MAX_DECLARED:,} things")
        if objection := objection_to(action.declares):
            raise FlightError(f"the action cannot declare this: {objection}")
    return Report(id, observation, decision, action, result, screenshot)


def report_from_json(fields: Fields) -> Report:
    rest = dict(fields)
    parts = tuple(rest.pop(name, None) for name in ("observation", "decision", "action", "result"))
    try:
        outer = msgspec.convert(rest, Report)
    except ValueError as error:
        raise FlightError(f"the step cannot be recorded: {error}") from error
    return make_report(outer.id, parts, outer.screenshot)


def decision_in(text: str) -> Decision:
    """Parse a model's JSON answer into a decision. Any other answer gives an empty decision."""
    fenced = _FENCED.fullmatch(text)
    try:
        rest = msgspec.json.decode(fenced[1] if fenced else text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return Decision()
    # Convert each field separately, or one malformed field would exempt the others from the receipt check.
    action, target, reason = (as_text(rest.pop(name, None)) for name in ("action", "target", "reason"))
    confidence = float(rest.pop("confidence")) if is_confidence(rest.get("confidence")) else None
    return Decision(action, target, reason, confidence, extra={} if is_deeper(rest, MAX_DEPTH) else rest)


def is_confidence(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def with_extra(fields: Any, kind: type[Struct]) -> Any:
    """Move the fields that `kind` does not know under `extra`, so that none is lost."""
    if not isinstance(fields, Mapping):
        return fields
    known = {name: value for name, value in fields.items() if name in kind.__struct_fields__}
    unknown = {name: value for name, value in fields.items() if name not in known}
    if unknown.get("kind") == kind.__struct_config__.tag:
        del unknown["kind"]
    extra = known.pop("extra", {})
    if not isinstance(extra, Mapping) or not unknown.keys().isdisjoint(extra):
        extra = {"extra": extra}
    given = {name: value for name, value in known.items() if value is not None}
    return given | {"extra": unknown | dict(extra)}


def checked(value: object, kind: type[T], what: str) -> T:
    """Validate `value` as `kind` by encoding and decoding it. `what` names it in the error."""
    try:
        return msgspec.json.decode(_encode_within_limit(value, what), type=kind)
    except (TypeError, ValueError, RecursionError) as error:
        raise FlightError(f"{what} cannot be recorded: {error}") from error


def _encode_within_limit(value: object, what: str) -> bytes:
    if len(stored := _encode(value)) > MAX_STEP_BYTES:
        raise TooLargeError(f"{what} is {len(stored):,} bytes, past the limit of {MAX_STEP_BYTES:,}")
    return stored


def _confidence(decision: Any) -> object:
    return decision.get("confidence") if isinstance(decision, dict) else decision.confidence


def _digest(screenshot: object) -> str:
    if not isinstance(screenshot, bytes):
        raise FlightError(f"a screenshot is the bytes of an image, not {type(screenshot).__name__}")
    if len(screenshot) > MAX_SCREENSHOT_BYTES:
        raise TooLargeError(f"the screenshot is past the limit of {MAX_SCREENSHOT_BYTES:,} bytes")
    return sha256(screenshot).hexdigest()
