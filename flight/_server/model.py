"""`POST /decide`: calls the operator's model, and signs a receipt for the request and the response."""

import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import IO, Any

import httpx
import msgspec

from tracewake.flight._chat import error_reason, read_message
from tracewake.flight._server.messages import Decided
from tracewake.flight._steps import as_text, decision_in
from tracewake.records import TracewakeError
from tracewake.records._chain.dsse import Receipt, Signer
from tracewake.records._chain.entries import Decision

MAX_RESPONSE_BYTES = 4 << 20
_TIMEOUT_SECONDS = 300
_ROUTE = "/chat/completions"
_FORWARDED_STATUSES = frozenset({400, 413, 422, 429, 503})
"""The endpoint's statuses that the client can act on. Any other becomes a 502."""
_KEY_REFUSED = (401, 403)
_MIN_KEY_LENGTH = 16
"""A shorter key may appear in a response: local servers use words such as EMPTY, which a model may say."""


class ModelError(TracewakeError):
    """The endpoint gave no answer that a receipt could be signed for."""

    def __init__(self, message: str, status: int = 502, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class ModelEndpoint:
    def __init__(self, url: str, api_key: str | None, signer: Signer) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise TracewakeError(f"{url!r} is not an endpoint's address, such as http://127.0.0.1:8000/v1")
        self._url = address.copy_with(path=address.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE)
        self._signer = signer
        in_address = (value for name, value in address.params.multi_items() if name != "api-version")
        self._secrets = [it for it in ((api_key or "").strip(), address.password, *in_address) if it]
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key.strip()}"
        # No redirect and no proxy from the environment: the key goes to the configured address alone.
        self.client = httpx.AsyncClient(headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=False)

    async def decide(self, request: IO[bytes], run_id: str) -> Decided:
        """Call the model. The request is streamed from a file, since many may be in progress at once."""
        sent = sha256()

        async def blocks() -> AsyncIterator[bytes]:
            request.seek(0)
            while block := request.read(1 << 16):
                yield block

        async for block in blocks():
            sent.update(block)
        output = await self._forward(blocks(), request.tell())
        try:
            response = msgspec.json.decode(output)
            decision = _decision(response["choices"][0])
            received, words = (sha256(data).hexdigest() for data in (output, decision.text.encode()))
            now = datetime.now(UTC).isoformat(timespec="microseconds")
            model = as_text(response.get("model"))
            receipt = self._signer.sign(Receipt(model, now, sent.hexdigest(), received, words, run_id))
            exact = output.decode()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = "the model's endpoint did not answer with a chat completion"
            raise ModelError(cause + self._reason(output)) from error
        plain = exact + msgspec.json.encode(response).decode()  # Re-encoding undoes escapes that hide a key.
        if any(len(secret) >= _MIN_KEY_LENGTH and secret in plain for secret in self._secrets):
            raise ModelError("the model's answer quotes the endpoint's key, so it is not passed on")
        return Decided(exact, msgspec.structs.replace(decision, receipt=receipt), receipt)

    async def _forward(self, request: AsyncIterator[bytes], length: int) -> bytes:
        output, headers = bytearray(), {"Content-Length": str(length)}
        try:
            async with self.client.stream("POST", self._url, content=request, headers=headers) as response:
                async for block in response.aiter_bytes():
                    output += block
                    if len(output) > MAX_RESPONSE_BYTES:
                        limit = f"{MAX_RESPONSE_BYTES:,} bytes"
                        raise ModelError(f"the model's answer is past the limit of {limit}")
        except httpx.HTTPError as error:
            raise ModelError(f"cannot reach the model's endpoint ({type(error).__name__})") from error
        if (status := response.status_code) == 200:
            return bytes(output)
        cause = f"the model's endpoint answered with status {status}"
        if status in _KEY_REFUSED:  # Such a message often quotes a part of the key.
            raise ModelError(f"{cause}: it does not accept this server's key for the request")
        passed_on = status if status in _FORWARDED_STATUSES else 502
        raise ModelError(cause + self._reason(bytes(output)), passed_on, _retry_after(response.headers))

    def _reason(self, output: bytes) -> str:
        """Return the endpoint's error as ": MESSAGE" with keys redacted, or "" if it is empty or HTML."""
        reason = output.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            reason = error_reason(msgspec.json.decode(output))
        # A key may be quoted in part, with its middle or its end left out.
        ends = {re.escape(part) for secret in self._secrets for part in (secret[:8], secret[-8:])}
        quoted = re.compile("|".join([*ends, r"\w\*{3,}\w"]))
        words = ("[redacted]" if quoted.search(word) else word for word in reason.split()[:200])
        return "" if not reason.strip() or reason.lstrip().startswith("<") else ": " + " ".join(words)


def _decision(choice: dict[str, Any]) -> Decision:
    """Build a decision. Its signed `text` is the model's text, or else its refusal or its tool calls."""
    message = read_message(choice["message"])
    if (finish_reason := choice.get("finish_reason")) == "error":
        raise ValueError("the model failed in the middle of its answer")
    calls = msgspec.json.encode(message.tool_calls).decode() if message.tool_calls else ""
    text = message.text if message.text.strip() else message.refusal or calls or message.text
    parsed = decision_in(text)
    unusual_finish = finish_reason != "stop" and finish_reason
    more = {"tool_calls": message.tool_calls, "refusal": message.refusal, "finish_reason": unusual_finish}
    extra = parsed.extra | {name: value for name, value in more.items() if value}
    return msgspec.structs.replace(parsed, text=text, reason=parsed.reason or message.reasoning, extra=extra)


def _retry_after(headers: httpx.Headers) -> dict[str, str]:
    """Return a standard Retry-After header (seconds or a date). Azure may send only milliseconds."""
    for name, per_second in (("retry-after", 1), ("retry-after-ms", 1000), ("x-ms-retry-after-ms", 1000)):
        value = headers.get(name, "")
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
            return {"Retry-After": str(math.ceil(float(value) / per_second))}
        if re.fullmatch(r"\w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", value, re.ASCII):
            return {"Retry-After": value}
    return {}
