"""What a draft must not grant, however plainly a run used it."""

import re

from tracewake.policy._addresses import parse_endpoint
from tracewake.policy._patterns import Patterns, Places
from tracewake.policy._rules import Need
from tracewake.policy._runtime import Runtime
from tracewake.policy._sensitive import CREDENTIALS, DEPUTIES, HOOKS, NOT_CREDENTIALS, START_UP
from tracewake.records import Record, RecordError
from tracewake.records._model import FileKind, FileState
from tracewake.records._text import relative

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


class Sensitive:
    def __init__(self, record: Record, places: Places) -> None:
        self._record = record
        # A sandbox has a home of its own, and can still be shown a real one.
        anywhere = [pattern.replace("~", "/**", 1) for pattern in CREDENTIALS]
        self._credentials = Patterns([*anywhere, *Runtime().exclude, *_KEYS], places)
        self._deputies = Patterns(DEPUTIES, places)
        self._public = Patterns([*NOT_CREDENTIALS, *_PUBLIC], places)
        self._persistent = Patterns([*HOOKS, *START_UP], places)
        self._observer = Patterns(["/observer/**"], places)

    def reason(self, need: Need, path: bytes, *, made: bool, file: FileState | None = None) -> str | None:
        """`made` says that the run made the file itself, and `file` is what was there before the run."""
        if endpoint := parse_endpoint(path):
            return "clouds hand out credentials at such addresses" if endpoint[0].is_link_local else None
        if self._observer.match(path):
            return "it is the observer's"
        # Every `git init` makes the folder and its samples, which git never runs.
        is_inert = path.endswith((b".sample", b"/hooks"))
        if need is Need.WRITE and self._persistent.match(path) and not is_inert:
            return "a later shell or git command would run it"
        if made or self._public.match(path):
            return None
        if need is Need.CONNECT and self._deputies.match(path):
            return "the program there acts for its caller, unseen"
        if self._credentials.match(path) or _TELLING_NAME.search(relative(path, self._record.workspace)):
            return "it looks like a credential"
        return "it holds a private key" if file and self._holds_key(file) else None

    def _holds_key(self, file: FileState) -> bool:
        if file.kind is not FileKind.FILE or not 0 < file.size <= _MAX_KEY_BYTES:
            return False
        try:
            content = self._record.content(file)
        except RecordError:
            return False
        return isinstance(content, bytes) and bool(_PRIVATE_KEY.match(content))
