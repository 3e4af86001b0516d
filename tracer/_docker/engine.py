"""Connects to the Docker engine, and turns its errors into messages for the user."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from urllib3.exceptions import InsecureRequestWarning

from tracewake.records._support.text import printable
from tracewake.tracer._docker.endpoint import EngineEndpoint, find_endpoint
from tracewake.tracer._docker.transport import SshAdapter
from tracewake.tracer._errors import RunError

RUN_LABEL = "tracewake.run"
_TIMEOUT_SECONDS = 120
_ALTERNATIVE = "--isolation namespace, which needs no engine"


class _EngineClient(docker.APIClient):
    def __init__(self, endpoint: EngineEndpoint, ssh: SshAdapter | None) -> None:
        self._ssh = ssh
        if endpoint.tls and not endpoint.tls.verify:  # The user has turned verification off.
            warnings.filterwarnings("ignore", category=InsecureRequestWarning)
        # With ssh, the SDK is told of a Unix socket, and `mount` replaces the adapter for it.
        address = "unix:///ssh" if ssh else endpoint.host
        super().__init__(address, timeout=_TIMEOUT_SECONDS, tls=endpoint.tls or False)

    def mount(self, prefix: str, adapter: Any) -> None:
        super().mount(prefix, self._ssh if self._ssh and prefix == "http+docker://" else adapter)

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """Keep the engine's own certificate authority, which REQUESTS_CA_BUNDLE would otherwise replace."""
        return super().merge_environment_settings(url, proxies, stream, self.verify, cert)


def connect() -> docker.APIClient:
    endpoint, ssh = find_endpoint(), None
    with ExitStack() as undo:
        try:
            if endpoint.host.startswith("ssh://"):
                undo.callback((ssh := SshAdapter(endpoint.host)).close)
            client = undo.enter_context(_EngineClient(endpoint, ssh))
            components = client.version().get("Components") or ()
        except (DockerException, OSError, ValueError) as error:
            raise RunError(_why_unreachable(endpoint, error, ssh)) from error
        if any("Podman" in component["Name"] for component in components):
            raise RunError(
                f"the engine at {endpoint} is Podman, which cannot give an in-memory workspace to the "
                f"command's user (it refuses uid= on a tmpfs). Use Docker Engine, or {_ALTERNATIVE}"
            )
        undo.pop_all()
    return client


def _why_unreachable(endpoint: EngineEndpoint, error: BaseException, ssh: SshAdapter | None) -> str:
    while (inner := error.__cause__ or error.__context__) and not isinstance(error, APIError):
        error = inner
    if isinstance(error, PermissionError) and endpoint.host.startswith("unix://"):
        problem = f"you may not use the Docker engine at {endpoint}. Tracewake's daemon can use it for you"
        return f"{problem}: add --daemon SOCKET, or ask an administrator to start `tracewake daemon`"
    cause = printable((ssh and ssh.last_error()) or str(error))
    advice = f"start one, name one with DOCKER_HOST or DOCKER_CONTEXT, or use {_ALTERNATIVE}"
    return f"no Docker engine answers at {endpoint} ({cause:.200}); {advice}"


@contextmanager
def explaining(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise RunError(f"cannot {doing}: {error.explanation}") from error
    except (DockerException, OSError) as error:
        message = f"cannot {doing}: the engine at {find_endpoint()} does not answer ({error!s:.200})"
        raise RunError(message) from error


def container_name(run_id: str) -> str:
    return f"tracewake-{run_id}"


def remove_container(engine: docker.APIClient, run_id: str) -> None:
    """Remove the run's container, if it exists, and wait until it is gone."""
    name = container_name(run_id)
    with suppress(NotFound):
        try:
            engine.remove_container(name, force=True, v=True)
        except APIError as error:
            if error.status_code != 409:
                raise
            engine.wait(name, _TIMEOUT_SECONDS, condition="removed")  # 409: a removal is under way.
