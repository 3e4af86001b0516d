"""`POST /decide`: asks the operator's model, and signs for what went in and what came out."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import httpx
import msgspec

from tracewake.flight._errors import FlightError
from tracewake.flight._server.messages import Decided
from tracewake.flight._steps import decision_in
from tracewake.records import TracewakeError
from tracewake.records._chain.envelope import Receipt, Signer

MAX_RESPONSE_BYTES = 4 << 20
_SECONDS = 300
_ROUTE = "/chat/completions"


class ModelError(TracewakeError):
    """The endpoint gave no answer that a receipt could be signed for."""


class Model:
    def __init__(self, url: str, api_key: str | None, signer: Signer) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise TracewakeError(f"{url!r} is not an endpoint's address, such as http://127.0.0.1:8000/v1")
        self._url = address.copy_with(path=address.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE)
        self._signer = signer
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key.strip()}"
        # No redirect and no proxy from the environment: the key goes to the configured address alone.
        self.client = httpx.AsyncClient(headers=headers, timeout=_SECONDS, trust_env=False)

    async def decide(self, request: bytes, fields: Any, run_id: str) -> Decided:
        if not isinstance(fields, dict) or not isinstance(fields.get("messages"), list):
            raise FlightError("send a chat completion request, with its messages")
        if fields.get("stream"):
            raise FlightError("a receipt is for one whole response, so stream must be false")
        output = await self._forward(request)
        try:
            response = msgspec.json.decode(output)
            message = response["choices"][0]["message"]
            text = message.get("content") or msgspec.json.encode(message["tool_calls"]).decode()
            sent, received, words = (sha256(data).hexdigest() for data in (request, output, text.encode()))
            now = datetime.now(UTC).isoformat(timespec="microseconds")
            model = str(response.get("model", ""))
            receipt = self._signer.sign(Receipt(model, now, sent, received, words, run_id))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError("the model's endpoint did not answer with a chat completion") from error
        decision = msgspec.structs.replace(decision_in(text), text=text, receipt=receipt)
        return Decided(output.decode(), decision, receipt)

    async def _forward(self, request: bytes) -> bytes:
        output = b""
        try:
            async with self.client.stream("POST", self._url, content=request) as response:
                if response.status_code != 200:
                    raise ModelError(f"the model's endpoint answered with status {response.status_code}")
                async for block in response.aiter_bytes():
                    if len(output := output + block) > MAX_RESPONSE_BYTES:
                        raise ModelError(
                            f"the model's answer is past the limit of {MAX_RESPONSE_BYTES:,} bytes"
                        )
        except httpx.HTTPError as error:
            raise ModelError(f"cannot reach the model's endpoint ({type(error).__name__})") from error
        return output
