"""Reads the messages and errors of OpenAI's chat completion format, as compatible servers write them."""

from dataclasses import dataclass
from typing import Any

from tracewake.flight._steps import as_text


@dataclass(frozen=True)
class AssistantMessage:
    """A model's reply. Every part may be empty, as when the model runs out of tokens before answering."""

    text: str
    refusal: str
    reasoning: str
    tool_calls: list[Any]


def read_message(message: dict[str, Any]) -> AssistantMessage:
    """Parse an assistant's message. Raises ValueError if its content or tool calls have the wrong type."""
    content, calls = message.get("content"), message.get("tool_calls") or []
    if not calls and (old_style := message.get("function_call")):
        calls = [{"type": "function", "function": old_style}]
    if not isinstance(content, str | list | None) or not isinstance(calls, list):
        raise ValueError("its content or its tool calls are of the wrong type")
    # vLLM and llama.cpp write reasoning_content. Ollama, and vLLM's later releases, write reasoning.
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    audio = message.get("audio")
    transcript = audio.get("transcript") if isinstance(audio, dict) else None
    text = _joined(content, "text") or as_text(transcript)
    refusal = as_text(message.get("refusal")) or _joined(content, "refusal")
    return AssistantMessage(text, refusal, as_text(reasoning) or _joined(content, "thinking"), calls)


def error_reason(body: Any) -> str:
    """The message in an error's JSON, with its code. Empty if there is none.

    OpenAI, Azure and llama.cpp put an object under `error`, and Ollama's own routes a string. Older vLLM
    has the message at the top, FastAPI's checks are under `detail`, and Gemini wraps it all in a list.
    """
    if isinstance(body, list):
        return "; ".join(filter(None, map(error_reason, body)))
    if not isinstance(body, dict):
        return body if isinstance(body, str) else ""
    reasons = (error_reason(body.get(it)) for it in ("error", "message", "detail", "msg"))
    reason = next(filter(None, reasons), "")
    names = (body.get("code"), body.get("type"), body.get("error_type"))
    code = next((it for it in names if isinstance(it, str) and it not in ("", "error")), "")
    return f"{reason} ({code})" if reason and code else reason or code


def _joined(content: object, kind: str) -> str:
    """Join the text of the content's parts of one type. A plain string counts as a `text` part."""
    parts = content if isinstance(content, list) else [content]
    typed = ({"text": part} if isinstance(part, str) else part for part in parts)
    types = (kind, f"output_{kind}")
    values = (it.get(kind) for it in typed if isinstance(it, dict) and it.get("type", "text") in types)
    return "".join(value if isinstance(value, str) else _joined(value, "text") for value in values if value)
