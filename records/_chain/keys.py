"""The signing key in Tracewake's data directory, and the public keys that the user has pinned (trusted)."""

import os
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tracewake.records._chain.dsse import Signer, fingerprint
from tracewake.records._errors import TracewakeError
from tracewake.records._storage.stray_files import is_stray
from tracewake.records._support import data_dir

KEY_FILE = "signing-key.pem"
PINS = "pinned"
MAX_KEY_BYTES = 1 << 14


class SignerTrust(StrEnum):
    PINNED = "pinned"
    OWN = "own"
    """The user's own key. It is not treated as pinned, because any process of the user can sign with it."""
    UNPINNED = "unpinned"
    OTHER = "other"
    """Some keys are pinned, and the signer is not among them."""


def own_signer(home: Path | None = None) -> Signer:
    """Load the signing key from the data directory, generating it on first use."""
    path = (home or data_dir.home()) / KEY_FILE
    if not os.path.lexists(path):
        fresh = Ed25519PrivateKey.generate()
        encoded = fresh.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        create_secret(path, encoded)
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise TracewakeError(f"other users can reach the signing key; close it with: chmod 600 {path}")
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_private_key(_read(path), None), Ed25519PrivateKey):
            return Signer(key)
    advice = "restore it, or move it away to get a new one"
    raise TracewakeError(f"{path} is not an Ed25519 private key; {advice}")


def signer_for_a_run() -> Signer:
    """Return the user's signer or, with a warning, a temporary one if the data directory is unusable."""
    try:
        return own_signer()
    except OSError as error:
        import logging

        logging.getLogger("tracewake").warning(
            "tracewake: cannot keep a signing key in %s (%s), so this record is signed with a throw-away "
            "key that cannot be pinned; set TRACEWAKE_HOME to a folder of your own",
            data_dir.home(),
            error.strerror,
        )
        return Signer(Ed25519PrivateKey.generate())


def create_secret(path: Path, content: bytes) -> None:
    """Create a file atomically with mode 0600. If several processes race, the first one's content stays."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_name(f".{path.name}-{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def public_pem(public_key: bytes) -> str:
    key = Ed25519PublicKey.from_public_bytes(public_key)
    return key.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode()


def own_public_pem(home: Path | None = None) -> str:
    return public_pem(own_signer(home).public_key)


def parse_public_key(source: bytes, what: str) -> bytes:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := pem.load_pem_public_key(source), Ed25519PublicKey):
            return key.public_bytes_raw()
    raise TracewakeError(f"{what} is not an Ed25519 public key in PEM form, as `tracewake key` prints it")


def read_public_key(path: str | os.PathLike[str]) -> bytes:
    try:
        return parse_public_key(_read(Path(path)), os.fspath(path))
    except OSError as error:
        raise TracewakeError(f"cannot read the public key {os.fspath(path)}: {error.strerror}") from error


def pinned() -> list[bytes]:
    """Return the pinned keys. An unreadable one is an error, because with no pins any signer is allowed."""
    folder = data_dir.home() / PINS
    if not os.path.lexists(folder):
        return []
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".pem") and not is_stray(name))
    except OSError as error:
        raise TracewakeError(f"cannot read the pinned keys in {folder}: {error.strerror}") from error
    return [read_public_key(folder / name) for name in names]


def pin(public_key: bytes) -> None:
    data_dir.make_home()
    create_secret(data_dir.home() / PINS / f"{fingerprint(public_key)}.pem", public_pem(public_key).encode())


def unpin(start: str) -> str:
    """Remove the one pinned key whose fingerprint has this prefix, and return its full fingerprint."""
    paths = (path for path in (data_dir.home() / PINS).glob("*.pem") if not is_stray(path.name))
    files = {path: fingerprint(read_public_key(path)) for path in paths}
    found = {name for name in files.values() if start and name.startswith(start)}
    if len(found) != 1:
        raise TracewakeError(f"{len(found)} pinned keys start with {start!r}; see: tracewake key --list")
    for path in (path for path, name in files.items() if name in found):
        path.unlink()
    return found.pop()


def trust_in(signer: bytes, only: Sequence[bytes] = ()) -> SignerTrust:
    """Classify a signer. `only`, if given, replaces the user's pinned keys. No key is generated."""
    if pins := only or pinned():
        return SignerTrust.PINNED if signer in pins else SignerTrust.OTHER
    with suppress(OSError, TracewakeError):
        if (data_dir.home() / KEY_FILE).exists() and own_signer().public_key == signer:
            return SignerTrust.OWN
    return SignerTrust.UNPINNED


def _read(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_KEY_BYTES)
