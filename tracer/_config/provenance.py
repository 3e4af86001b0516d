"""Describes the observer for the record's header: the kernel, the versions, and hashes of its source."""

import hashlib
import io
import os
import sys
from collections.abc import Iterator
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
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in _sources()}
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


def _sources() -> Iterator[tuple[str, bytes]]:
    """Yield each source file's path under `tracewake`, and its content."""
    for folder in source_folders():
        yield from _sources_in(str(folder), folder.name)


def _sources_in(folder: str, name: str) -> Iterator[tuple[str, bytes]]:
    # Every run waits for this, and with pathlib it takes four times as long.
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".txt", ".c", ".h")):
            with open(entry.path, "rb", buffering=0) as file:
                yield f"{name}/{entry.name}", file.read()
        elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
            yield from _sources_in(entry.path, f"{name}/{entry.name}")


def source_archive() -> bytes:
    """Return the source files as a reproducible tar archive."""
    import tarfile

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in _sources():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
