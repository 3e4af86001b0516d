"""Redacts secrets from an attempt's Inspect log, which is published in bundles."""

from typing import Any

from tracewake.flight._redaction import EntryRedactor


def redact_samples(log: dict[str, Any]) -> None:
    """Redacts all but the scores and the first request's prompt and tools, whose hashes are in the plan."""
    for sample in log.get("samples", ()):
        sealed = {key: item for key, item in _first_request(sample).items() if key in ("input", "tools")}
        sample.update(EntryRedactor().data({key: item for key, item in sample.items() if key != "scores"}))
        _first_request(sample).update(sealed)


def _first_request(sample: dict[str, Any]) -> dict[str, Any]:
    return next((event for event in sample.get("events", ()) if event.get("event") == "model"), {})
