"""Builds the ASGI app, adding authentication, rate limits and error statuses to the routes, and serves it."""

import asyncio
import ipaddress
import logging
import os
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import uvicorn
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tracewake.flight._errors import ConflictError, FlightError, NotFoundError, TooLargeError
from tracewake.flight._server.access import ApiClient, ApiKeys, KeyRole
from tracewake.flight._server.messages import Problem
from tracewake.flight._server.model import ModelEndpoint, ModelError
from tracewake.flight._server.openapi import description
from tracewake.flight._server.routes import ROUTES, Route, RouteContext, respond
from tracewake.flight._server.runs import RunRegistry
from tracewake.records import TracewakeError
from tracewake.records._chain.entries import Guard
from tracewake.records._chain.keys import own_signer
from tracewake.records._support import data_dir

API_KEYS = "api-keys"
MODEL_KEY_VARIABLE = "TRACEWAKE_MODEL_KEY"
_STATUSES: dict[type, int] = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413, FlightError: 400}
_MAX_ERROR_LENGTH = 2000
"""An error may quote the request, which can be megabytes long."""
_ANONYMOUS = ApiClient("", KeyRole.AGENT, 1)


def make_app(api_keys: Path, per_minute: int, guards: Path | None, model_url: str | None) -> Starlette:
    signer = own_signer()
    runs = RunRegistry(data_dir.home() / "runs", signer, _read_guards(guards) if guards else ())
    model = ModelEndpoint(model_url, os.environ.get(MODEL_KEY_VARIABLE), signer) if model_url else None
    callers, described = ApiKeys(api_keys, per_minute), description()
    locks = asyncio.Lock(), asyncio.Lock()

    def endpoint(route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            caller = _authorize(request, route, callers) if route.roles else _ANONYMOUS
            try:
                return await route.handler(RouteContext(request, caller, runs, model, *locks))
            except ClientDisconnect:
                return respond(Problem("the request was cut short"), 400)
            except ModelError as error:
                return respond(Problem(str(error)[:_MAX_ERROR_LENGTH]), error.status, error.headers)
            except (TracewakeError, OSError) as error:
                # An error from a thread is in a reference cycle, which would keep the refused body alive.
                traceback.clear_frames(error.__traceback__)
                if status := _STATUSES.get(type(error)):
                    return respond(Problem(str(error)[:_MAX_ERROR_LENGTH]), status)
                logging.getLogger("tracewake").error("tracewake: %s", error)
                return respond(Problem("the server cannot use the record; its log says why"), 500)

        return handle

    async def openapi(request: Request) -> Response:
        return respond(described)

    async def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return respond(Problem(error.detail), error.status_code, dict(error.headers or {}))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        runs.close()
        if model:
            await model.client.aclose()

    routes = [routing.Route(route.path, endpoint(route), methods=[route.method]) for route in ROUTES]
    routes.append(routing.Route("/openapi.json", openapi))
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse}, lifespan=lifespan)


def listen(app: Starlette, host: str, port: int, say: Callable[[str], None]) -> None:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise TracewakeError(f"cannot listen on {host}, port {port}: {cause}") from error
    with listener, suppress(KeyboardInterrupt):
        # Accepted sockets inherit TCP_NODELAY. Without it, every response waits for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = listener.getsockname()[:2]
        say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}")
        if not ipaddress.ip_address(host).is_loopback:
            say("Other machines can reach this address, and keys travel in the clear: put TLS in front.")
        config = uvicorn.Config(app, log_level="warning", server_header=False, timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def _authorize(request: Request, route: Route, callers: ApiKeys) -> ApiClient:
    """Check the request's key, rate limit and role, before its body is read."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    caller = callers.find(key.strip()) if scheme.lower() == "bearer" else None
    if caller is None:
        advice = "send a known API key, as: Authorization: Bearer KEY"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    if seconds := caller.admit():
        limit = f"this key is past its limit of {caller.per_minute:,} requests a minute"
        raise HTTPException(429, limit, {"Retry-After": str(seconds)})
    if caller.role not in route.roles:
        raise HTTPException(403, f"this needs an {route.roles[0]}'s key")
    return caller


def _read_guards(path: Path) -> tuple[Guard, ...]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=tuple[Guard, ...])
    except (ValueError, RecursionError) as error:
        example = '[{"name": "order", "target": "*place-order*"}]'
        raise TracewakeError(f"{path} is not a list of guards, such as {example}: {error}") from error
