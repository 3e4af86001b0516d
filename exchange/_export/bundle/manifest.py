"""The manifest, which lists a bundle's files with their hashes, and the exporter's signature on it."""

from pathlib import Path
from typing import ClassVar

import msgspec
from msgspec import Struct

from tracewake.exchange._export.bundle.files import names_in
from tracewake.records import TracewakeError
from tracewake.records._chain.dsse import Signer, stored_form, verified_payload
from tracewake.records._chain.entries import Envelope
from tracewake.records._storage.store import DirectoryStore, read_whole
from tracewake.records._support.hashing import file_sha256

MANIFEST = "manifest.json"
SIGNATURE = "signature.json"
FORMAT = "tracewake-bundle"
VERSION = 1
PLAIN = "records"
"""The kind of a bundle that holds only records."""
MAX_JSON_BYTES = 96 << 20


class BundleManifest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: str = FORMAT
    version: int = VERSION
    layout: int
    release: str
    kind: str
    title: str
    exporter: bytes
    """The public key that signs this manifest."""
    files: dict[str, str] = {}
    """The SHA-256 of every file but the manifest and its signature. An empty folder has none."""


class _ExporterStatement(Struct, frozen=True):
    """States that the signer exported these files. Only the records' own seals vouch for the records."""

    TYPE: ClassVar[str] = "application/vnd.tracewake.bundle.v1+json"
    manifest_sha256: str


class _FormatLabel(Struct):
    format: str
    version: int


def digests(folder: Path) -> dict[str, str]:
    names = (name for name in names_in(folder) if name not in (MANIFEST, SIGNATURE))
    return {name: "" if name.endswith("/") else file_sha256(folder / name) for name in names}


def write_manifest(folder: Path, manifest: BundleManifest, signer: Signer) -> None:
    manifest = msgspec.structs.replace(manifest, files=digests(folder), exporter=signer.public_key)
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    statement = _ExporterStatement(file_sha256(folder / MANIFEST))
    (folder / SIGNATURE).write_bytes(stored_form(signer.sign(statement)))


def read_manifest(folder: Path) -> BundleManifest:
    if (stored := read_whole(DirectoryStore(folder), MANIFEST, MAX_JSON_BYTES)) is None:
        raise TracewakeError(f"it has no {MANIFEST}")
    try:
        label = msgspec.json.decode(stored, type=_FormatLabel)
        if label.format != FORMAT:
            raise TracewakeError(f"{MANIFEST} is not the manifest of a Tracewake bundle")
        if label.version != VERSION:
            stated = f"its format version is {label.version}"
            raise TracewakeError(f"{stated}, and this Tracewake reads {VERSION}; upgrade Tracewake")
        return msgspec.json.decode(stored, type=BundleManifest)
    except (ValueError, RecursionError) as error:
        raise TracewakeError(f"{MANIFEST} is damaged: {error!s:.200}") from error


def has_valid_signature(folder: Path, manifest: BundleManifest) -> bool:
    try:
        stored = read_whole(DirectoryStore(folder), SIGNATURE, 1 << 16) or b""
        envelope = msgspec.json.decode(stored, type=Envelope)
    except (TracewakeError, ValueError, RecursionError):
        return False
    stated = verified_payload(envelope, _ExporterStatement, manifest.exporter)
    return stored_form(envelope) == stored and stated == _ExporterStatement(file_sha256(folder / MANIFEST))
