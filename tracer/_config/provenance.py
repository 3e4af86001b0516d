"""What did the observing: the kernel, the versions, and the observer's own source."""

import hashlib
import io
import os
import sys
from functools import cache
from pathlib import Path

import msgspec
import zstandard

from tracewake import policy, records, tracer
from tracewake.records._format.model import ObserverEnvironment
from tracewake.records._version import __version__


@cache
def describe_environment() -> ObserverEnvironment:
    system = os.uname()
    return ObserverEnvironment(
        kernel=f"{system.sysname} {system.release}",
        machine=system.machine,
        versions={
            "tracewake": __version__,
            "python": sys.version.split()[0],
            "msgspec": msgspec.__version__,
            "zstandard": zstandard.__version__,
        },
        observer_source={
            name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in source_files().items()
        },
    )


def source_folders() -> list[Path]:
    return [Path(package.__path__[0]) for package in (records, policy, tracer)]


def source_files() -> dict[str, Path]:
    """By their names under `tracewake`."""
    return {
        f"{folder.name}/{path.relative_to(folder)}": path
        for folder in source_folders()
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".py", ".txt")
    }


def source_archive() -> bytes:
    """A tar file that is the same whenever the sources are."""
    import tarfile

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in source_files().items():
            entry, content = tarfile.TarInfo(name), path.read_bytes()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
