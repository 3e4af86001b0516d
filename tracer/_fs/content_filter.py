"""Decides whether a file's content is stored whole, stored redacted, or only hashed."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum

from tracewake.policy._config.sensitive_paths import CREDENTIALS, NOT_CREDENTIALS
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._matching.paths import EXCEPT, PathPatterns, PatternRoots, canonical
from tracewake.records._format.layout import MAX_CONTENT_BYTES
from tracewake.records._format.model import ContentStatus, RunLimits
from tracewake.records._support.redaction import REDACTED, SecretRedactor
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.files import ResolvedFile

CONTENTS_BUDGET = 1 << 30
"""The most bytes to store of contents that no verdict needs."""
FILE_OVERHEAD = 4096
SMALL_FILE_BYTES = 256 << 10
_MAX_CONTENTS = 299_000
"""A record with more contents than this would not fit into a .twk archive."""
_MAX_LEARNT_BYTES = 64 << 10
"""A larger credential file is not searched for secrets, so only an exact copy of it is recognised."""
_PUBLIC = ("/**/.ssh/*.pub", "/**/.ssh/known_hosts*", "/**/.ssh/config")
_CONFIGURATION = (
    *(b".env", b".envrc", b".json", b".yml", b".yaml", b".toml", b".ini", b".cfg", b".conf", b".cnf"),
    *(b".properties", b".xml", b".config", b".tfvars"),
)
_SECRET_FILE_NAME = re.compile(
    rb"""(?ix) (\A|[/_.-]) (secrets?|credentials?|passw(or)?ds?|htpasswd|token|(api|private)[_-]?key)
        (\.(txt|json|ya?ml|toml|ini|csv))?\Z
    | \.(env|key|pem|p12|pfx|jks|tfstate)\Z | /\.?secrets/[^/.]+\Z"""
)


class ContentPriority(IntEnum):
    """Why a content should be stored. When space is short, lower numbers win."""

    VERDICT = 0
    FINAL = 1
    """The final content of a file that the run changed."""
    REPLACED = 2
    """The content that such a file had before the run."""
    INTERMEDIATE = 3
    UNTOUCHED = 4
    UNWANTED = 5


_SHARES = {
    ContentPriority.FINAL: 1,
    ContentPriority.REPLACED: 0.625,
    ContentPriority.INTERMEDIATE: 0.25,
    ContentPriority.UNTOUCHED: 0.125,
}
"""Each priority stops at this fraction of the budget. Low ones arrive first, and could use it all up."""


class ContentFilter:
    def __init__(
        self,
        event_buffer: EventBuffer,
        artifacts: ArtifactRules,
        roots: PatternRoots,
        secrets: SecretRedactor,
        hash_only: bool,
    ) -> None:
        self.record_limit = RunLimits().record_bytes
        self.budget = CONTENTS_BUDGET
        """Set to 0 when the record passes its size limit, so that nothing more is stored."""
        self.secrets = secrets
        self.kept: set[str] = set()
        self._event_buffer = event_buffer
        self._artifacts = artifacts
        self._hash_only = hash_only
        self._used = 0
        """Bytes of `budget` used so far."""
        self._credentials = PathPatterns([*CREDENTIALS, *(EXCEPT + it for it in NOT_CREDENTIALS)], roots)
        self._public = PathPatterns(_PUBLIC, roots)
        self._learnt: set[tuple[int, int, int]] = set()
        self._secret_digests: set[str] = set()

    def is_credential(self, path: bytes) -> bool:
        # Every credential pattern has a component that starts with a dot, which is quicker to test.
        return b"/." in path and bool(self._credentials.match(path))

    def learn(self, file: ResolvedFile) -> None:
        """Learn the secrets in a credential file that a tracee has opened, and may print or copy."""
        if not self._public.match(file.path) and (content := self._read_once(file, MAX_CONTENT_BYTES)):
            self._secret_digests.add(hashlib.sha256(content).hexdigest())
            if len(content) <= _MAX_LEARNT_BYTES:
                self.secrets.learn_file(content)

    def learn_configuration(self, file: ResolvedFile) -> None:
        """Learn the passwords in a configuration file, since a tracee may print one without its key."""
        is_configuration = file.path.endswith(_CONFIGURATION) and b"/node_modules/" not in file.path
        if is_configuration and (content := self._read_once(file, _MAX_LEARNT_BYTES)):
            self.secrets.learn_configuration(content)

    def _read_once(self, file: ResolvedFile, limit: int) -> bytes:
        found = file.stat
        if found and (key := (found.st_dev, found.st_ino, found.st_mtime_ns)) not in self._learnt:
            self._learnt.add(key)
            if 0 < found.st_size <= limit:
                with suppress(OSError), open(file.path, "rb", buffering=0, opener=open_noatime) as source:
                    return source.read(found.st_size) or b""
        return b""

    def is_checked(self, path: bytes) -> bool:
        """Whether the verdict on the final files depends on this path."""
        return self._artifacts.is_about(path)

    def verdict_rank(self, path: bytes) -> int | None:
        """Return 0 for an output whose content is judged, 1 for a file that may hold a canary, else None."""
        rules = self._artifacts
        if (wanted := rules.outputs.get(canonical(path))) and wanted.needs_content:
            return 0
        return 1 if any(where.match(path) for _, where in rules.canaries) else None

    def keep(
        self,
        names: Sequence[bytes],
        digest: str,
        content: bytes,
        priority: ContentPriority,
        *,
        is_touched: bool,
    ) -> tuple[ContentStatus, str | None]:
        """Store a content. Return its status and any redacted copy's digest. `names[0]` is its path now."""
        if settled := self._early_status(digest, content, priority):
            return settled, None
        path, overflowed = names[0], self.secrets.overflowed
        is_secret = overflowed or digest in self._secret_digests or any(map(self.is_credential, names))
        is_suspect = not is_touched and _may_hide_secrets(path, content)
        if (is_secret or is_suspect) and not self._artifacts.needs_content(path):
            return ContentStatus.SECRET, None
        if (is_secret or is_suspect) and self._artifacts.judges_alike(path, content, REDACTED):
            copy = REDACTED
        else:
            copy = self.secrets.in_text(content, learn=is_touched)
        if copy is content or not self._artifacts.judges_alike(path, content, copy):
            self._store(digest, content, priority)
            return ContentStatus.KEPT, None
        self._store(redacted := hashlib.sha256(copy).hexdigest(), copy, priority)
        return ContentStatus.SECRET, redacted

    def keep_evidence(self, digest: str, content: bytes) -> ContentStatus:
        """Store a content without redaction, because a verdict depends on its exact bytes."""
        if settled := self._early_status(digest, content, ContentPriority.VERDICT):
            return settled
        self._store(digest, content, ContentPriority.VERDICT)
        return ContentStatus.KEPT

    def _early_status(self, digest: str, content: bytes, priority: ContentPriority) -> ContentStatus | None:
        """Return the status if hash-only mode, an earlier copy or lack of space already decides it."""
        if self._hash_only:
            return ContentStatus.HASH_ONLY
        if digest in self.kept:
            return ContentStatus.KEPT
        return None if self._has_room(len(content), priority) else ContentStatus.OVER_BUDGET

    def _has_room(self, size: int, priority: ContentPriority) -> bool:
        if priority is ContentPriority.UNWANTED or not self.budget or len(self.kept) >= _MAX_CONTENTS:
            return False
        stored, limit = self._event_buffer.stored_bytes, self.record_limit
        # A final file larger than the whole limit is stored anyway, so that the run reports the limit.
        if priority is ContentPriority.VERDICT or (priority is ContentPriority.FINAL and size > limit):
            return stored <= limit
        # Reserve a quarter of each share for small files, and a quarter of the record for events.
        share = _SHARES[priority] * (1 if size <= SMALL_FILE_BYTES else 0.75)
        room = share * min(self.budget, limit * 0.75)
        return self._used + size + FILE_OVERHEAD <= room and stored + size <= limit * 0.75

    def _store(self, digest: str, content: bytes, priority: ContentPriority) -> None:
        if digest not in self.kept:
            self._used += 0 if priority is ContentPriority.VERDICT else len(content) + FILE_OVERHEAD
            self.kept.add(digest)
            self._event_buffer.add_content(content)


def _may_hide_secrets(path: bytes, content: bytes) -> bool:
    """Whether redaction could miss a secret: the file is binary or compressed, or its name suggests one."""
    return b"\0" in content or b"/.git/objects/" in path or bool(_SECRET_FILE_NAME.search(path[-200:]))


def open_noatime(path: bytes | str, flags: int) -> int:
    try:
        return os.open(path, flags | os.O_NONBLOCK | os.O_NOATIME)
    except PermissionError:
        return os.open(path, flags | os.O_NONBLOCK)
