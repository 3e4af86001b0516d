"""Finds the engine's address and TLS settings, in the order in which the `docker` command does.

The SDK's own look-up differs: it ignores DOCKER_CONTEXT, and can read ~/.docker in spite of DOCKER_CONFIG.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from docker.tls import TLSConfig

from tracewake.records._support.text import printable
from tracewake.tracer._errors import RunError

T = TypeVar("T")

_DEFAULT_HOST = "unix:///var/run/docker.sock"
_DEFAULT_TLS_HOST = "tcp://localhost:2376"
_DEFAULT_PORT = 2375


class _ClientConfig(msgspec.Struct, rename="camel"):
    current_context: str | None = None


class _ContextEndpoint(msgspec.Struct):
    host: str = msgspec.field(name="Host", default="")
    skip_verify: bool = msgspec.field(name="SkipTLSVerify", default=False)


class _ContextMetadata(msgspec.Struct, rename="pascal"):
    endpoints: dict[str, _ContextEndpoint]


@dataclass(frozen=True)
class EngineEndpoint:
    host: str
    tls: TLSConfig | None = None
    context: str | None = None

    def __str__(self) -> str:
        return printable(self.host + (f" (Docker context {self.context})" if self.context else ""))


def find_endpoint() -> EngineEndpoint:
    """DOCKER_HOST comes first, then DOCKER_CONTEXT, then the current context, then the default socket."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    if not os.environ.get("DOCKER_HOST"):
        name = os.environ.get("DOCKER_CONTEXT") or _current_context(folder)
        if name and name != "default":
            return _from_context(folder, name)
    return _from_environment(folder)


def _current_context(folder: Path) -> str | None:
    # Like `docker`, ignore a config file that this user cannot read, as often happens after sudo.
    path = folder / "config.json"
    return _read_json(path, _ClientConfig).current_context if os.access(path, os.R_OK) else None


def _from_environment(folder: Path) -> EngineEndpoint:
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    uses_tls = verify or bool(os.environ.get("DOCKER_TLS"))
    host = _full_address(os.environ.get("DOCKER_HOST") or (_DEFAULT_TLS_HOST if uses_tls else ""))
    if not (uses_tls and host.startswith("tcp://")):
        return EngineEndpoint(host)
    certificates = Path(os.environ.get("DOCKER_CERT_PATH") or folder)
    if verify and not os.path.exists(authority := certificates / "ca.pem"):
        problem = f"DOCKER_TLS_VERIFY is set, and there is no {printable(str(authority))}"
        raise RunError(f"{problem}; point DOCKER_CERT_PATH at the folder with the engine's certificates")
    return EngineEndpoint(host, _tls_settings(certificates, verify=verify))


def _from_context(folder: Path, name: str) -> EngineEndpoint:
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    path = folder / "contexts/meta" / digest / "meta.json"
    found = _read_json(path, _ContextMetadata).endpoints.get("docker") if os.path.exists(path) else None
    if found is None:
        advice = "see `docker context ls`, and choose one with DOCKER_CONTEXT or `docker context use`"
        raise RunError(printable(f"there is no Docker context named {name} in {folder}") + f"; {advice}")
    host, certificates = _full_address(found.host), folder / "contexts/tls" / digest / "docker"
    uses_tls = host.startswith("tcp://") and (found.skip_verify or any(certificates.glob("*.pem")))
    tls = _tls_settings(certificates, verify=not found.skip_verify) if uses_tls else None
    return EngineEndpoint(host, tls, name)


def _full_address(host: str) -> str:
    """Add the default scheme and port, which `docker` lets users leave out and the SDK does not."""
    host = host.strip() or _DEFAULT_HOST
    scheme, _, place = host.rpartition("://")
    if scheme not in ("", "tcp"):
        return host
    has_port = ":" in place.rpartition("]")[2]
    return f"tcp://{place}" if has_port else f"tcp://{place.rstrip('/') or 'localhost'}:{_DEFAULT_PORT}"


def _tls_settings(folder: Path, *, verify: bool) -> TLSConfig:
    paths = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    authority, certificate, key = (str(path) if os.path.isfile(path) else None for path in paths)
    return TLSConfig((certificate, key) if certificate and key else None, authority, verify)


def _read_json(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(path.read_bytes().strip() or b"{}"), shape)
    except (OSError, ValueError, RecursionError) as error:
        problem = printable(f"cannot tell which Docker engine to use from {path}: {error}")
        raise RunError(f"{problem}; mend that file, or set DOCKER_HOST") from error
