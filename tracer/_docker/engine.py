"""Reaches the engine that DOCKER_HOST names, and puts its errors into words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from tracewake.tracer._recorder.errors import RunError

RUN_LABEL = "tracewake.run"
_DEFAULT_HOST = "unix:///var/run/docker.sock"
_PATIENCE_SECONDS = 120


def address() -> str:
    return os.environ.get("DOCKER_HOST") or _DEFAULT_HOST


def connect() -> docker.APIClient:
    try:
        return docker.APIClient(timeout=_PATIENCE_SECONDS, **kwargs_from_env())
    except (DockerException, OSError, ValueError) as error:
        if "PermissionError" in str(error):
            raise RunError(
                f"you may not use the Docker engine at {address()}. Tracewake's daemon can use it for you: "
                "add --daemon SOCKET, or ask an administrator to start `tracewake daemon`"
            ) from error
        raise RunError(
            f"no Docker engine answers at {address()}; start one, point DOCKER_HOST at one, or use "
            "--isolation namespace, which needs none"
        ) from error


@contextmanager
def explaining(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise RunError(f"cannot {doing}: {error.explanation}") from error
    except (DockerException, OSError) as error:
        raise RunError(
            f"cannot {doing}: the engine at {address()} does not answer ({error!s:.200})"
        ) from error


def container_name(run_id: str) -> str:
    return f"tracewake-{run_id}"


def remove_container(engine: docker.APIClient, run_id: str) -> None:
    """Returns once it is gone, if it ever was there."""
    name = container_name(run_id)
    with suppress(NotFound):
        try:
            engine.remove_container(name, force=True, v=True)
        except APIError as error:
            if error.status_code != 409:
                raise
            engine.wait(name, _PATIENCE_SECONDS, condition="removed")  # The engine is at it already.
