"""`RemoteFlight`, which records an agent's steps through `tracewake serve`."""

import http.client
import os
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from tracewake.flight._errors import FlightError
from tracewake.flight._recorder import BaseFlight
from tracewake.flight._server.messages import Decided, Problem, RunState
from tracewake.flight._step_log import Ending, Opening
from tracewake.flight._steps import Fields, Report, Step, StepState, checked
from tracewake.records._chain.entries import Decision, Guard

T = TypeVar("T")

_RETRY_SECONDS = 30.0
"""How long to keep retrying while the server is unreachable or answers 429."""
_TIMEOUT_SECONDS = 330.0
_POLL_SECONDS = 0.25


class RemoteFlight(BaseFlight):
    """One run of an agent, recorded and signed by a server whose key the agent does not have."""

    def __init__(
        self,
        url: str,
        api_key: str,
        task: str = "",
        *,
        guards: Sequence[Guard] = (),
        hash_only: bool = False,
        wait: float = 0,
    ) -> None:
        """With `hash_only`, screenshots never leave this process. A held step waits `wait` seconds."""
        try:
            address = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[address.scheme]
            self._connection = kind(address.netloc, timeout=_TIMEOUT_SECONDS)
        except (KeyError, ValueError, http.client.InvalidURL) as error:
            raise FlightError(f"{url!r} is not a server's address, such as http://127.0.0.1:8470") from error
        if not (api_key.isascii() and api_key.isprintable()):
            raise FlightError("the API key holds a line break or another character that no key has")
        self._url, self._prefix = url, address.path.rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        self._hash_only, self._wait = hash_only, wait
        self._lock = threading.Lock()
        opening = checked(Opening(task, tuple(guards), hash_only), Opening, "the flight")
        self.run_id = self._call_api("POST", "/flight/runs", opening, RunState, idempotent=False).run_id
        self._run = f"/flight/runs/{self.run_id}"

    def decide(self, request: Fields) -> Decision:
        """Ask the server's model, with a chat completion request. The decision carries its receipt."""
        path = f"/decide?run_id={self.run_id}"
        return self._call_api("POST", path, dict(request), Decided, idempotent=False).decision

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Fetch the closed record as a pack, into a new file."""
        pack = self._request("GET", f"{self._run}/record", None, idempotent=True)
        self._connection.close()
        with open(path, "xb") as file:
            file.write(pack)
        return Path(path)

    def _submit(self, report: Report) -> Step:
        observation, screenshot = report.observation, None if self._hash_only else report.screenshot
        if observation and screenshot is not None:
            observation = replace(observation, screenshot=None)
        # An id makes it safe to resend the step if the response is lost.
        step_id = report.id or secrets.token_hex(8)
        report = replace(report, id=step_id, observation=observation, screenshot=screenshot)
        return self._call_api("POST", f"{self._run}/steps", report, Step)

    def _await_answer(self, step: Step) -> Step:
        deadline = time.monotonic() + self._wait
        while step.state is StepState.HELD and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            step = self._call_api("GET", f"{self._run}/steps/{step.number}", None, Step)
        return step

    def _close(self, ending: Ending) -> None:
        self._call_api("POST", f"{self._run}/end", ending, RunState)
        self._connection.close()

    def _call_api(self, method: str, path: str, body: Any, kind: type[T], *, idempotent: bool = True) -> T:
        answer = self._request(method, path, None if body is None else msgspec.json.encode(body), idempotent)
        try:
            return msgspec.json.decode(answer, type=kind)
        except ValueError as error:
            raise FlightError(f"{self._url} does not answer as a Tracewake server does") from error

    def _request(self, method: str, path: str, body: bytes | None, idempotent: bool) -> bytes:
        """Return the response's body. An `idempotent` request is resent after a network error."""
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                with self._lock:
                    if not idempotent:
                        self._connection.close()  # The server may have dropped an idle connection.
                    self._connection.request(method, self._prefix + path, body, self._headers)
                    response = self._connection.getresponse()
                    answer: bytes = response.read()
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                if not idempotent or time.monotonic() > deadline:
                    raise FlightError(f"cannot reach {self._url}: {error}") from error
                time.sleep(_POLL_SECONDS)
                continue
            pause = response.getheader("Retry-After", "")
            if response.status == 429 and pause.isdecimal() and time.monotonic() + int(pause) < deadline:
                time.sleep(max(int(pause), _POLL_SECONDS))
            elif response.status < 300:
                return answer
            else:
                return self._held_step(response.status, answer)

    def _held_step(self, status: int, answer: bytes) -> bytes:
        """Return the held or denied step in an error response, as JSON. Raise for any other error."""
        problem = Problem(f"{self._url} answered with status {status}")
        with suppress(ValueError):
            problem = msgspec.json.decode(answer, type=Problem)
        if problem.step is None:
            raise FlightError(problem.error)
        return msgspec.json.encode(problem.step)
