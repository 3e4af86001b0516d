"""API keys, their roles and their rate limits."""

import math
import re
import secrets
import time
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import Path

from tracewake.records import TracewakeError
from tracewake.records._chain.keys import create_secret

_LINE = re.compile(r"([\w.@-]{1,64})\s+(agent|approver)\s+([!-~]{16,512})", re.ASCII)


class KeyRole(StrEnum):
    """A key has exactly one role, so an agent cannot approve its own action."""

    AGENT = "agent"
    APPROVER = "approver"


@dataclass
class ApiClient:
    name: str
    role: KeyRole
    per_minute: int
    _full_at: float = 0
    """The time at which the rate limit's token bucket will be full again."""

    def admit(self) -> int:
        """Count a request against the rate limit. Return 0 if it may proceed, or else the seconds to wait."""
        now = time.monotonic()
        refill_seconds = max(self._full_at - now, 0) + 60 / self.per_minute
        if refill_seconds > 60:
            return math.ceil(refill_seconds - 60)
        self._full_at = now + refill_seconds
        return 0


class ApiKeys:
    def __init__(self, path: Path, per_minute: int) -> None:
        """Load a file with a line `NAME ROLE KEY` for each client, creating it if it is missing."""
        if not path.exists():
            lines = (f"{role} {role} {secrets.token_urlsafe(32)}\n" for role in KeyRole)
            create_secret(path, f"# NAME ROLE KEY\n{''.join(lines)}".encode())
        self._by_digest: dict[bytes, ApiClient] = {}
        for number, line in enumerate(map(str.strip, path.read_text(errors="replace").splitlines()), 1):
            if not line or line.startswith("#"):
                continue
            if not (found := _LINE.fullmatch(line)):
                advice = "write NAME, agent or approver, and a KEY of 16+ characters"
                raise TracewakeError(f"{path}, line {number}: {advice}")
            if self.find(found[3]):
                raise TracewakeError(f"{path}, line {number}: this key is already given to another caller")
            self._by_digest[_digest(found[3])] = ApiClient(found[1], KeyRole(found[2]), per_minute)
        if not self._by_digest:
            raise TracewakeError(f"{path} holds no key; remove it to get new ones")

    def find(self, key: str) -> ApiClient | None:
        """Look a key up by its hash, so that the lookup's timing reveals nothing about valid keys."""
        return self._by_digest.get(_digest(key))


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
