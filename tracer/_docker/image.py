"""Builds the observer's image on first use, once for each base and each version of the observer."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import docker
import msgspec
from docker.errors import NotFound

from tracewake.records._support import data_dir
from tracewake.records._support.text import printable
from tracewake.tracer import _compiled
from tracewake.tracer._config.provenance import describe_environment
from tracewake.tracer._docker.engine import explaining
from tracewake.tracer._errors import RunError

DEFAULT_BASE = "python:3.12-slim-bookworm"
_DOCKERFILE = Path(__file__).with_name("Dockerfile")
_CONTEXT = "build/image"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

ProgressCallback = Callable[[str], None]


@dataclass(frozen=True)
class ObserverImage:
    id: str
    tag: str
    base: str
    base_digest: str
    environment: dict[bytes, bytes]


def default_base() -> str:
    return os.environ.get("TRACEWAKE_BASE_IMAGE") or DEFAULT_BASE


def ensure_image(engine: docker.APIClient, base: str | None, progress: ProgressCallback) -> ObserverImage:
    base = base or default_base()
    found = find_or_pull(engine, base, progress)
    if found["Architecture"] != _ARCHITECTURES.get(machine := os.uname().machine):
        raise RunError(f"the base image {base} is for {found['Architecture']}, and this is {machine}")
    tag, image = _find_or_build(engine, found["Id"], progress)
    digests = [name.partition("@")[2] for name in found.get("RepoDigests") or ()]
    digest = base.partition("@")[2] or next(iter(digests), found["Id"])
    variables = (item.encode().partition(b"=") for item in image["Config"].get("Env") or ())
    return ObserverImage(image["Id"], tag, base, digest, {name: value for name, _, value in variables})


def find_or_pull(engine: docker.APIClient, name: str, progress: ProgressCallback) -> dict[str, Any]:
    return _find(engine, name) or _pull(engine, name, progress)


def ensure_loader_image(engine: docker.APIClient, progress: ProgressCallback) -> str:
    """Return the ID of an image that holds the observer and nothing else."""
    return str(_find_or_build(engine, "scratch", progress)[1]["Id"])


def _find_or_build(
    engine: docker.APIClient, base_id: str, progress: ProgressCallback
) -> tuple[str, dict[str, Any]]:
    observer = describe_environment()
    code = observer.versions, observer.observer_source, sys.version, _compiled.PROBLEM
    inputs = base_id, code, _DOCKERFILE.read_bytes()
    tag = f"tracewake-observer:{hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:20]}"
    if (image := _find(engine, tag)) is None:
        with _build_lock():
            image = _find(engine, tag) or _build(engine, base_id, tag, progress)
    return tag, image


def write_context(folder: Path) -> None:
    """Write the `observer` directory, which the Dockerfile copies into the image."""
    if os.path.lexists(folder / "observer"):
        raise RunError(f"{folder / 'observer'} already exists; remove it first")
    command = [sys.executable, "-P", "-m", "tracewake.tracer._docker.build_context", str(folder)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition(b"\n")[2]
        raise RunError(f"cannot gather the observer for an image: {printable(cause)}")


def _find(engine: docker.APIClient, name: str) -> dict[str, Any] | None:
    with explaining(f"look for the image {name}"), suppress(NotFound):
        return _inspect(engine, name)
    return None


def _inspect(engine: docker.APIClient, name: str) -> dict[str, Any]:
    return dict(engine.inspect_image(name))  # type: ignore[no-untyped-call]


def _pull(engine: docker.APIClient, base: str, progress: ProgressCallback) -> dict[str, Any]:
    progress(f"pulling the base image {base}")
    try:
        with explaining(f"pull the base image {base}"):
            for report in engine.pull(base, stream=True, decode=True):
                if "error" in report:
                    raise RunError(f"cannot pull the base image {base}: {report['error']}")
                if not report.get("progressDetail"):
                    progress(f"  {report.get('id', '')} {report.get('status', '')}")
            return _inspect(engine, base)
    except RunError as error:
        raise RunError(f"{error}. With --base-image, any image that the engine has will do") from error


def _build(engine: docker.APIClient, base_id: str, tag: str, progress: ProgressCallback) -> dict[str, Any]:
    progress(f"building the image {tag}, which is needed only once")
    with TemporaryDirectory(prefix="tracewake-image-") as folder, TemporaryFile() as context:
        write_context(Path(folder))
        with tarfile.open(fileobj=context, mode="w") as archive:
            archive.add(_DOCKERFILE.resolve(), "Dockerfile")
            archive.add(Path(folder, "observer"), f"{_CONTEXT}/observer")
        context.seek(0)
        with explaining("build the observer's image"):
            for report in engine.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs={"BASE": base_id},
                network_mode="none",
                forcerm=True,
                decode=True,
                use_config_proxy=False,
            ):
                if "error" in report:
                    raise RunError(f"cannot build the observer's image: {report['error']}")
                if report.get("stream", "").startswith("Step"):
                    progress(f"  {report['stream'].strip():.90}")
            return _inspect(engine, tag)


@contextmanager
def _build_lock() -> Iterator[None]:
    """Keep runs that start together from all building the image. If locking fails, they only waste time."""
    data_dir.make_home()
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(open(data_dir.home() / "image.lock", "wb")), fcntl.LOCK_EX)
        yield
