"""Decides whether a content goes into the record, and in what form."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

from tracewake.policy._artifacts import ArtifactRules
from tracewake.policy._patterns import EXCEPT, Patterns, Places
from tracewake.policy._sensitive import CREDENTIALS, NOT_CREDENTIALS
from tracewake.records._layout import MAX_CONTENT_BYTES
from tracewake.records._model import Keeping
from tracewake.records._secrets import REDACTED, Secrets
from tracewake.tracer._files.view import Reached
from tracewake.tracer._reporter import Reporter

CONTENTS_BUDGET = 1 << 30
COST_OF_A_FILE = 4096
_MAX_LEARNT_BYTES = 64 << 10
"""Of a larger credential, only an exact copy is recognised."""
_PUBLIC = ("/**/.ssh/*.pub", "/**/.ssh/known_hosts*", "/**/.ssh/config")


class Vault:
    def __init__(
        self, reporter: Reporter, artifacts: ArtifactRules, places: Places, secrets: Secrets, hash_only: bool
    ) -> None:
        self.budget = CONTENTS_BUDGET
        self.secrets = secrets
        self.kept: set[str] = set()
        self._reporter = reporter
        self._artifacts = artifacts
        self._hash_only = hash_only
        self._credentials = Patterns([*CREDENTIALS, *(EXCEPT + it for it in NOT_CREDENTIALS)], places)
        self._public = Patterns(_PUBLIC, places)
        self._learnt: set[tuple[int, int, int]] = set()
        self._secret_digests: set[str] = set()

    def is_credential(self, path: bytes) -> bool:
        # Each of them is hidden or lies in a hidden folder, which is quicker to tell.
        return b"/." in path and bool(self._credentials.match(path))

    def learn(self, file: Reached) -> None:
        """The candidate has opened this credential, and may print or copy it."""
        found = file.stat
        if found is None or (key := (found.st_dev, found.st_ino, found.st_mtime_ns)) in self._learnt:
            return
        self._learnt.add(key)
        if 0 < found.st_size <= MAX_CONTENT_BYTES and not self._public.match(file.path):
            with suppress(OSError), open(file.path, "rb", buffering=0, opener=open_quietly) as source:
                content = source.read(found.st_size) or b""
                self._secret_digests.add(hashlib.sha256(content).hexdigest())
                if len(content) <= _MAX_LEARNT_BYTES:
                    self.secrets.learn_file(content)

    def keep(
        self, names: Sequence[bytes], digest: str, content: bytes, wanted: bool
    ) -> tuple[Keeping, str | None]:
        """With the digest of a redacted copy, if that is what was kept. The file's present name is first."""
        if settled := self._settled(digest, content, wanted):
            return settled, None
        path = names[0]
        is_secret = (
            self.secrets.overflowed or digest in self._secret_digests or any(map(self.is_credential, names))
        )
        if is_secret and not self._artifacts.needs_content(path):
            return Keeping.SECRET, None
        copy = REDACTED if is_secret else self.secrets.in_text(content)
        if copy is content or not self._artifacts.judges_alike(path, content, copy):
            return self.keep_evidence(digest, content), None
        self._store(redacted := hashlib.sha256(copy).hexdigest(), copy)
        return Keeping.SECRET, redacted

    def keep_evidence(self, digest: str, content: bytes) -> Keeping:
        """As it is, because a verdict rests on it."""
        if settled := self._settled(digest, content, True):
            return settled
        self._store(digest, content)
        return Keeping.KEPT

    def _settled(self, digest: str, content: bytes, wanted: bool) -> Keeping | None:
        """The answer, if it does not depend on what the content says."""
        if self._hash_only:
            return Keeping.HASH_ONLY
        if digest in self.kept:
            return Keeping.KEPT
        return None if wanted and len(content) + COST_OF_A_FILE <= self.budget else Keeping.OVER_BUDGET

    def _store(self, digest: str, content: bytes) -> None:
        if digest not in self.kept:
            self.budget -= len(content) + COST_OF_A_FILE
            self.kept.add(digest)
            self._reporter.add_content(content)


def open_quietly(path: bytes | str, flags: int) -> int:
    try:
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOATIME)
    except PermissionError:
        return os.open(path, flags | os.O_NONBLOCK)
