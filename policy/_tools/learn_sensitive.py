"""What a draft must not grant, however plainly a run used it."""

import os
import re
import stat
from contextlib import suppress

from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._config.sensitive_paths import (
    CREDENTIALS,
    DELEGATING_SOCKETS,
    HOOKS,
    NOT_CREDENTIALS,
    START_UP,
)
from tracewake.policy._judging.rules import Permission
from tracewake.policy._matching.addresses import parse_endpoint
from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.records import Record, RecordError
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import encode, relative

KEY_NAMES = tuple(f"/**/{name}" for name in (".ssh/**", "id_rsa", "id_ecdsa", "id_ed25519"))
"""A draft takes these out of its wide rules, for the key that is not there yet."""
KEY_KINDS = ("**/*.key", "**/*.pem", "**/.env")
"""And these, but not everywhere: the system's own certificates have such names."""

_KEYS = (*KEY_NAMES, *(f"/**/{name}" for name in "id_dsa *.key *.pem *.p12 *.pfx *.jks *.ppk".split()))
_PUBLIC = ("/**/cacert.pem", "/**/ca-*.pem", "/**/cert.pem", "/**/site-packages/**", "/**/node_modules/**")
_TELLING_NAME = re.compile(
    rb"(\A|[/_.-])(secrets?|credentials?|passwords?|(private|deploy|signing|api|ssh)[_.-]?key)"
    rb"(\.(txt|json|ya?ml|toml|ini|env))?\Z|(\A|/)(\.?secrets|private|keys)/(.*/)?[^/.]*key[^/.]*\Z"
    rb"|(\A|/)\.?secrets/[^/.]+(\.(txt|json|ya?ml|toml|ini|env))?\Z",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")
_MAX_KEY_BYTES = 1 << 14


class SensitivePaths:
    def __init__(self, record: Record, places: PatternRoots) -> None:
        self._record = record
        # A sandbox has a home of its own, and can still be shown a real one.
        anywhere = [pattern.replace("~", "/**", 1) for pattern in CREDENTIALS]
        self._credentials = PathPatterns([*anywhere, *RuntimeBaseline().exclude, *_KEYS], places)
        self._deputies = PathPatterns(DELEGATING_SOCKETS, places)
        self._public = PathPatterns([*NOT_CREDENTIALS, *_PUBLIC], places)
        self._persistent = PathPatterns([*HOOKS, *START_UP], places)
        self._observer = PathPatterns(["/observer/**"], places)
        self._mounts = tuple(encode(mount).rstrip(b"/") + b"/" for mount in record.header.isolation.mounts)

    def reason(
        self, need: Permission, path: bytes, *, made: bool, file: FileState | None = None
    ) -> str | None:
        """`made` says that the run made the file itself, and `file` is what was there before the run."""
        if endpoint := parse_endpoint(path):
            return "clouds hand out credentials at such addresses" if endpoint[0].is_link_local else None
        if self._observer.match(path):
            return "it is the observer's"
        # Every `git init` makes the folder and its samples, which git never runs.
        is_inert = path.endswith((b".sample", b"/hooks"))
        if need is Permission.WRITE and self._persistent.match(path) and not is_inert:
            return "a later shell or git command would run it"
        if made or self._public.match(path):
            return None
        if need is Permission.CONNECT and self._deputies.match(path):
            return "the program there acts for its caller, unseen"
        if self._credentials.match(path) or _TELLING_NAME.search(relative(path, self._record.workspace)):
            return "it looks like a credential"
        return "it holds a private key" if _PRIVATE_KEY.match(self._content(path, file)) else None

    def _content(self, path: bytes, file: FileState | None) -> bytes:
        """Of a small file. The record lacks what a run in place only read, and what a mount showed."""
        if file and not (file.kind is FileKind.FILE and 0 < file.size <= _MAX_KEY_BYTES):
            return b""
        with suppress(RecordError, OSError, ValueError):
            if file and isinstance(content := self._record.content(file), bytes):
                return content
            if self._record.in_place or (path + b"/").startswith(self._mounts):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode) and 0 < found.st_size <= _MAX_KEY_BYTES:
                    with open(path, "rb") as opened:
                        return opened.read(_MAX_KEY_BYTES)
        return b""
