"""Decides which accesses a draft must not grant even though a run made them, such as to credentials."""

import os
import re
import stat
from contextlib import suppress

from tracewake.policy._config import sensitive_paths
from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._judging.rules import Permission
from tracewake.policy._matching.addresses import parse_endpoint
from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.records import Record, RecordError
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import encode, relative

KEY_NAMES = tuple(f"/**/{name}" for name in (".ssh/**", "id_rsa", "id_ecdsa", "id_ed25519"))
"""Excluded everywhere from a draft's wide grants, in case such a key appears later."""
KEY_KINDS = ("**/*.key", "**/*.pem", "**/.env")
"""Excluded only in the workspace, the home and /tmp, because system certificates have such names too."""

_KEYS = (*KEY_NAMES, *(f"/**/{name}" for name in "id_dsa *.key *.pem *.p12 *.pfx *.jks *.ppk".split()))
_PUBLIC = ("/**/cacert.pem", "/**/ca-*.pem", "/**/cert.pem", "/**/site-packages/**", "/**/node_modules/**")
_SECRET_NAME = re.compile(
    rb"(\A|[/_.-])(secrets?|credentials?|passwords?|(private|deploy|signing|api|ssh)[_.-]?key)"
    rb"(\.(txt|json|ya?ml|toml|ini|env))?\Z|(\A|/)(\.?secrets|private|keys)/(.*/)?[^/.]*key[^/.]*\Z"
    rb"|(\A|/)\.?secrets/[^/.]+(\.(txt|json|ya?ml|toml|ini|env))?\Z",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")
_MAX_KEY_BYTES = 1 << 14


class SensitivePaths:
    def __init__(self, record: Record, roots: PatternRoots) -> None:
        self._record = record
        # Match `~` patterns anywhere: a sandbox has its own home, but a mount can show it the real one.
        anywhere = [pattern.replace("~", "/**", 1) for pattern in sensitive_paths.CREDENTIALS]
        self._credentials = PathPatterns([*anywhere, *RuntimeBaseline().exclude, *_KEYS], roots)
        self._delegating_sockets = PathPatterns(sensitive_paths.DELEGATING_SOCKETS, roots)
        self._public = PathPatterns([*sensitive_paths.NOT_CREDENTIALS, *_PUBLIC], roots)
        self._persistent = PathPatterns([*sensitive_paths.HOOKS, *sensitive_paths.START_UP], roots)
        self._observer = PathPatterns(["/observer/**"], roots)
        self._mounts = tuple(encode(mount).rstrip(b"/") + b"/" for mount in record.header.isolation.mounts)

    def reason(
        self, need: Permission, path: bytes, *, made: bool, file: FileState | None = None
    ) -> str | None:
        """Return why not to grant an access, or None. `made`: the run created it. `file`: its first state."""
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
        if need is Permission.CONNECT and self._delegating_sockets.match(path):
            return "the program there acts for its caller, unseen"
        if self._credentials.match(path) or _SECRET_NAME.search(relative(path, self._record.workspace)):
            return "it looks like a credential"
        return "it holds a private key" if _PRIVATE_KEY.match(self._content(path, file)) else None

    def _content(self, path: bytes, file: FileState | None) -> bytes:
        """Return a small file's content, from disk if the record lacks it (host mode, or a mounted file)."""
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
