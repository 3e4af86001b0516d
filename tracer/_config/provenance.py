"""Describes the observer for the record's header: the kernel, the versions, and hashes of its source."""

import hashlib
import io
import os
import sys
from functools import cache
from pathlib import Path

import msgspec
import zstandard

from tracewake import policy, records
from tracewake.records._format.model import ObserverEnvironment
from tracewake.records._version import __version__


@cache
def describe_environment() -> ObserverEnvironment:
    system = os.uname()
    digests = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in source_files().items()}
    return ObserverEnvironment(
        kernel=f"{system.sysname} {system.release}",
        machine=system.machine,
        versions={
            "tracewake": __version__,
            "python": sys.version.split()[0],
            "msgspec": msgspec.__version__,
            "zstandard": zstandard.__version__,
        },
        observer_source=digests,
    )


def source_folders() -> list[Path]:
    return [Path(records.__path__[0]), Path(policy.__path__[0]), Path(__file__).parents[1]]


def source_files() -> dict[str, Path]:
    """Return the observer's source files, keyed by their path under `tracewake`."""
    return {
        f"{folder.name}/{path.relative_to(folder)}": path
        for folder in source_folders()
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".txt")
    }


def source_archive() -> bytes:
    """Return the source files as a reproducible tar archive."""
    import tarfile

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in source_files().items():
            entry, content = tarfile.TarInfo(name), path.read_bytes()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
