"""Takes secrets out of an attempt's Inspect log, which a bundle holds and shows."""

from typing import Any

from tracewake.flight._redaction import Redactor


def redact_samples(log: dict[str, Any]) -> None:
    """The scores stay, and so do the first prompt and its tools, whose hashes the plan seals."""
    for sample in log.get("samples", ()):
        redactor = Redactor()
        first = next((event for event in sample.get("events", ()) if event.get("event") == "model"), {})
        sealed = {key: first[key] for key in ("input", "tools") if key in first}
        sample.update(redactor.data({key: item for key, item in sample.items() if key != "scores"}))
        for event in sample.get("events", ()):
            if event.get("event") == "model":
                event.update(sealed)
                break
