"""JSON Lines: for each case its verdict, then its events and its requests to the service."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from tracewake.exchange._export.source import ExportSource, JudgedCase, UnjudgedCase
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._support.text import decode

VERSION = 1


def lines(source: ExportSource) -> Iterator[bytes]:
    for result in source.judged():
        yield _line({"type": "record", "version": VERSION} | _verdict(result, source.study.label))
        if isinstance(result, JudgedCase):
            yield from map(_line, _facts(result))


def _verdict(result: JudgedCase | UnjudgedCase, label: str) -> dict[str, Any]:
    case = result.case
    fields = {"record": case.name, "condition": case.condition, "outcome": case.outcome, "label": label}
    fields["verdict"] = result.standing().value
    if isinstance(result, UnjudgedCase):
        return fields | {"valid": False, "accepted": False, "coverage_errors": [result.cause]}
    signer = result.review.seal.signer
    review = {key: value for key, value in result.review.to_json().items() if key != "version"}
    events, header = len(result.record.events), msgspec.to_builtins(result.record.header)
    return fields | review | {"signer": signer and fingerprint(signer), "events": events, "header": header}


def _facts(result: JudgedCase) -> Iterator[dict[str, Any]]:
    # `valid` is on every line, because a consumer that filters for events never sees the verdict line.
    common = {"record": result.case.name, "valid": result.review.valid}
    for event in result.record.events:
        yield {"type": "event", **common, **result.judge.ruling(event).on(event)}
    for entry in result.record.journal:
        headers = [[decode(name), decode(value)] for name, value in entry.headers]
        texts = {"target": decode(entry.target), "headers": headers, "body": decode(entry.body)}
        yield {"type": "request", **common, **msgspec.structs.asdict(entry), **texts}


def _line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields).encode() + b"\n"
