"""Hashes, reads and writes a cohort's files. A cohort that is being read is untrusted."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from tracewake.evals._cohort.plan import CohortAlteredError, CohortError
from tracewake.records._storage.store import DirectoryStore, read_whole
from tracewake.records._storage.stray_files import is_stray, line_end_cause
from tracewake.records._support.hashing import file_sha256

MAX_FILE_BYTES = 512 << 20
MAX_FILES = 100_000
_IGNORED_NAMES = ("__pycache__", ".git", ".cache", ".env", ".DS_Store", "Thumbs.db")
"""Caches, metadata and key files, which are not copied or hashed as part of a study or a model."""

T = TypeVar("T")


def digest(content: bytes | str) -> str:
    return hashlib.sha256(content if isinstance(content, bytes) else content.encode()).hexdigest()


def digest_of_json(value: Any) -> str:
    return digest(msgspec.json.encode(value, order="sorted"))


def users_files(top: Path) -> list[Path]:
    """Lists the files at or below `top`. Follows symlinks, which a model hub's cache consists of."""
    if not top.name.isprintable():
        raise CohortError(f"{top} has a name that is not plain text; rename it")
    if not top.is_dir():
        if not top.is_file():
            raise CohortError(f"{top} {'is not a plain file' if os.path.lexists(top) else 'does not exist'}")
        return [top]
    found: list[Path] = []
    for path in sorted(path for path in top.iterdir() if path.name not in _IGNORED_NAMES):
        if path.is_symlink() and top.resolve().is_relative_to(path.resolve()):
            raise CohortError(f"{path} is a link to a folder above it")
        found += users_files(path)
        if len(found) > MAX_FILES:
            raise CohortError(f"{top} holds more than the limit of {MAX_FILES:,} files")
    return found


def users_folders(top: Path) -> Iterator[Path]:
    """Yields `top` and the directories below it, so that a workspace's empty ones are copied too."""
    for folder, below, _ in os.walk(top):
        below[:] = [name for name in below if name not in _IGNORED_NAMES]
        yield Path(folder)


def users_manifest(top: Path) -> dict[str, str]:
    base = top if top.is_dir() else top.parent
    return {path.relative_to(base).as_posix(): file_sha256(path) for path in users_files(top)}


def stored_manifest(cohort: Path, *names: str) -> dict[str, str]:
    """Returns the SHA-256 of each file at or below `names` in a cohort. Missing names are skipped."""
    paths = (path for name in names for path in _plain_files(cohort, cohort / name))
    return {path.relative_to(cohort).as_posix(): file_sha256(path) for path in paths}


def _plain_files(cohort: Path, top: Path) -> Iterator[Path]:
    waiting = [top] if os.path.lexists(top) else []
    while waiting:
        path = waiting.pop()
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            raise CohortAlteredError(f"{path.relative_to(cohort)} is not a plain file or folder")
        if path.is_dir():
            waiting += sorted(path.iterdir(), reverse=True)
        elif path.name != ".DS_Store":
            yield path


def difference(found: Mapping[str, str], wanted: Mapping[str, str], folder: Path | None = None) -> str | None:
    """Describes the first difference between two manifests. With `folder`, detects changed line ends."""
    for name in sorted({*found, *wanted}):
        if found.get(name) != wanted.get(name):
            change = "is missing" if name not in found else "has changed" if name in wanted else "was added"
            if name not in wanted and is_stray(name):
                change += " by a file manager, an archiver or git; delete it"
            elif folder and name in found and name in wanted:
                change += line_end_cause(read(folder, name), wanted[name])
            return f"{name} {change}"
    return None


def without_strays(found: Mapping[str, str], wanted: Collection[str]) -> dict[str, str]:
    return {name: it for name, it in found.items() if name in wanted or not is_stray(name)}


def read(cohort: Path, name: str) -> bytes:
    if PurePosixPath(name).is_absolute() or ".." in name.split("/") or set(name) & {"\0", "\\"}:
        raise CohortAlteredError(f"{name} is not a name inside the cohort")
    if (content := read_whole(DirectoryStore(cohort), name, MAX_FILE_BYTES)) is None:
        raise CohortAlteredError(f"{name} is missing")
    return content


def read_json(cohort: Path, name: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(read(cohort, name), type=kind)
    except (ValueError, RecursionError) as error:
        raise CohortAlteredError(f"{name} is damaged: {error}") from error


def stored_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def write(path: Path, content: bytes) -> None:
    """Writes a file atomically and fsyncs it, so that the ledger never lists a half-written file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(draft := path.with_name(f".{path.name[:100]}.draft"), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
