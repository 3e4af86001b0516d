"""`tracewake import`: a computer-use log becomes a chain marked imported, and a pack becomes a folder."""

import base64
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from tracewake.flight._computer_use import ComputerUseLog, DraftStep
from tracewake.flight._errors import FlightError
from tracewake.flight._step_log import Ending, Opening, StepLog
from tracewake.flight._steps import MAX_SCREENSHOT_BYTES, Report, checked, make_report
from tracewake.records import open_record
from tracewake.records._chain.entries import EntryOrigin
from tracewake.records._record.pack import export

MAX_LOG_BYTES = 512 << 20
_LISTS = ("steps", "messages", "items", "input", "output", "trajectory")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif")


def import_record(source: Path, out: Path, *, hash_only: bool = False) -> None:
    """Create the record `out` from a computer-use log or a pack. On failure, no record is left."""
    try:
        if source.exists() and not source.is_file():
            raise FlightError("it is not a file; give a computer-use log or a pack")
        with open(source, "rb") as file:
            if file.read(2) == b"PK":
                export(open_record(source), out, packed=False)
                return
        _import_log(source, out, hash_only)
    except FlightError as error:
        raise FlightError(f"cannot import {source}: {error}") from error
    except RecursionError as error:
        raise FlightError(f"cannot import {source}: it is nested too deeply") from error


def _import_log(source: Path, out: Path, hash_only: bool) -> None:
    if source.stat().st_size > MAX_LOG_BYTES:
        raise FlightError(f"it is past the limit of {MAX_LOG_BYTES:,} bytes")
    log = source.read_bytes()
    transcript = ComputerUseLog()
    transcript.task, items = _items(log.removeprefix(b"\xef\xbb\xbf"))
    for number, item in enumerate(items, 1):
        try:
            transcript.feed(item)
        except FlightError as error:
            raise FlightError(f"item {number}: {error}") from error
    drafts = transcript.steps()
    opening = checked(Opening(transcript.task, (), hash_only), Opening, "the task")
    provenance = {"source_sha256": sha256(log).hexdigest()}
    step_log = StepLog.create(opening, out, origin=EntryOrigin.IMPORTED, extra=provenance)
    try:
        for number, draft in enumerate(drafts, 1):
            try:
                step_log.submit(_report(draft, source.resolve().parent))
            except FlightError as error:
                raise FlightError(f"step {number}: {error}") from error
        step_log.close(Ending())
    except BaseException:
        step_log.writer.discard()
        raise


def _items(log: bytes) -> tuple[str, list[Any]]:
    try:
        document = msgspec.json.decode(log)
    except ValueError as error:
        try:
            return "", msgspec.json.Decoder().decode_lines(log)
        except ValueError:
            raise FlightError(f"it is neither JSON nor JSON lines: {error}") from error
    if isinstance(document, list):
        return "", document
    lists = [key for key in _LISTS if isinstance(document, dict) and isinstance(document.get(key), list)]
    if lists:
        task = next((document[key] for key in ("task", "instruction", "goal") if document.get(key)), "")
        return str(task), [item for key in lists for item in document[key]]
    return "", [document]


def _report(draft: DraftStep, folder: Path) -> Report:
    observation, screenshot = dict(draft.observation), None
    if isinstance(draft.screenshot, str) and "://" not in draft.screenshot[:16]:
        screenshot = _image(draft.screenshot, folder)
    elif draft.screenshot is not None:
        observation["screenshot_source"] = draft.screenshot  # An import never fetches anything.
    parts = observation or None, draft.decision or None, draft.action, draft.result
    return make_report("", parts, screenshot)


def _image(text: str, folder: Path) -> bytes:
    if text.lower().endswith(_IMAGE_SUFFIXES):
        try:
            path = (folder / text).resolve()
            if not path.is_relative_to(folder) or not path.is_file():
                raise FlightError(f"the screenshot {text!r:.100} is not a file in the log's folder")
            with open(path, "rb") as file:
                return file.read(MAX_SCREENSHOT_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise FlightError(f"the screenshot {text!r:.100} cannot be read") from error
    try:
        return base64.b64decode("".join(text.rpartition(",")[2].split()), validate=True)
    except ValueError as error:
        raise FlightError("a screenshot is neither base64 nor the name of an image file") from error
