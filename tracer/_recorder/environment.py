"""What did the observing: the kernel, the versions, and the observer's own source."""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path

import msgspec
import zstandard

from tracewake import policy, records, tracer
from tracewake.records._model import Environment
from tracewake.records._version import __version__


@cache
def describe_environment() -> Environment:
    system = os.uname()
    return Environment(
        kernel=f"{system.sysname} {system.release}",
        machine=system.machine,
        versions={
            "tracewake": __version__,
            "python": sys.version.split()[0],
            "msgspec": msgspec.__version__,
            "zstandard": zstandard.__version__,
        },
        observer_source=_source_hashes(),
    )


def _source_hashes() -> dict[str, str]:
    hashes = {}
    for package in (records, policy, tracer):
        folder = Path(package.__path__[0])
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".txt"):
                hashes[f"{folder.name}/{path.relative_to(folder)}"] = hashlib.sha256(
                    path.read_bytes()
                ).hexdigest()
    return hashes
