"""What each route does. One table drives both the server and its OpenAPI description."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from tracewake.flight._errors import ConflictError, FlightError, NotFoundError, TooLargeError
from tracewake.flight._server.access import ApiClient, KeyRole
from tracewake.flight._server.bodies import check_chat_request, parse_json, parse_step
from tracewake.flight._server.messages import Decided, Problem, RunState, SigningKey
from tracewake.flight._server.model import ModelEndpoint
from tracewake.flight._server.runs import RunRegistry
from tracewake.flight._step_log import Ending, Opening, Reply
from tracewake.flight._steps import MAX_STEP_BYTES, Report, Step, StepState
from tracewake.policy._review.verify import verify_against
from tracewake.records import RecordError, TracewakeError, open_record
from tracewake.records._chain.keys import pinned, public_pem
from tracewake.records._record.pack import PackStore, export
from tracewake.records._record.recovery import is_closed

T = TypeVar("T")

MAX_BODY_BYTES = 24 << 20
"""Room for the largest screenshot in base64, and its step."""
MAX_UPLOAD_BYTES = 256 << 20
MAX_UPLOAD_MEMBERS = 50_000
"""Each zip member takes about 600 bytes of memory before any of them is validated."""
_SMALL_BODY_BYTES = 64 << 10
"""A larger body is spooled to a temporary file, and large steps are loaded one at a time."""


@dataclass(frozen=True)
class RouteContext:
    request: Request
    caller: ApiClient
    runs: RunRegistry
    model: ModelEndpoint | None
    large_step: asyncio.Lock
    """Held while a large step is in memory."""
    verifying: asyncio.Lock

    @property
    def run_id(self) -> str:
        return str(self.request.path_params["run_id"])

    @property
    def number(self) -> int:
        text = self.request.path_params["number"]
        if not re.fullmatch("[0-9]{1,18}", text):
            raise NotFoundError("there is no such step")
        return int(text)

    async def blocks(self, limit: int) -> AsyncIterator[bytes]:
        too_large = f"the request is past the limit of {limit:,} bytes"
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise TooLargeError(too_large)
        size = 0
        async for block in self.request.stream():
            if (size := size + len(block)) > limit:
                raise TooLargeError(too_large)
            yield block

    @asynccontextmanager
    async def received(self, limit: int) -> AsyncIterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(_SMALL_BODY_BYTES) as file:
            async for block in self.blocks(limit):
                file.write(block)
                del block  # Otherwise every request that waits for the lock keeps its last block.
            yield file

    async def parsed(self, kind: type[T]) -> T:
        async with self.received(MAX_STEP_BYTES) as file:
            return parse_json(_read_all(file), kind)


def _read_all(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def respond(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


async def start_run(context: RouteContext) -> Response:
    """Start a run."""
    opening = await context.parsed(Opening)
    return respond(await asyncio.to_thread(context.runs.start, context.caller, opening), 201)


async def list_runs(context: RouteContext) -> Response:
    """List the ids of the runs that have not ended: an agent's own, or all of them for an approver."""
    return respond(await asyncio.to_thread(context.runs.open_run_ids, context.caller))


async def show_run(context: RouteContext) -> Response:
    """Show a run, with the steps that wait for an answer."""
    return respond(await asyncio.to_thread(context.runs.state, context.caller, context.run_id))


async def add_step(context: RouteContext) -> Response:
    """Record a step. It is signed and on the disk before the answer. A retry gets 200.

    If a guard holds the action the status is 423, and once it is denied 403: do not perform it.
    """

    def record(report: Report) -> Step:
        with context.runs.step_log(context.caller, context.run_id) as step_log:
            return step_log.submit(report)

    # Receive the body before taking the lock, so that a slow sender blocks nobody.
    async with (
        context.received(MAX_BODY_BYTES) as file,
        context.large_step if file.tell() > _SMALL_BODY_BYTES else nullcontext(),
    ):
        report = parse_step(_read_all(file))
        # Record a plain step on the event loop, which is cheaper than using a thread. A screenshot, or a
        # run that is busy or not loaded, needs a thread, or it would block every other client.
        quick = report.screenshot is None and context.runs.is_ready(context.run_id)
        step = record(report) if quick else await asyncio.to_thread(record, report)
    if step.state in (StepState.HELD, StepState.DENIED):
        problem = Problem(f"the action is {step.state} (guard: {step.guard})", step)
        return respond(problem, 423 if step.state is StepState.HELD else 403)
    return respond(step, 200 if step.repeated else 201)


async def show_step(context: RouteContext) -> Response:
    """Show where a step stands."""

    def find() -> Step:
        with context.runs.step_log(context.caller, context.run_id) as step_log:
            return step_log.find(context.number)

    return respond(await asyncio.to_thread(find))


async def answer_guard(context: RouteContext) -> Response:
    """Approve or deny a held step. The answer goes into the chain, with the name of the key."""
    reply = await context.parsed(Reply)

    def answer() -> Step:
        with context.runs.step_log(context.caller, context.run_id) as step_log:
            return step_log.answer(context.number, reply, context.caller.name)

    return respond(await asyncio.to_thread(answer))


async def end_run(context: RouteContext) -> Response:
    """End a run and seal it. Only the first call counts."""
    ending = await context.parsed(Ending)
    return respond(await asyncio.to_thread(context.runs.state, context.caller, context.run_id, ending))


async def fetch_record(context: RouteContext) -> Response:
    """Fetch an ended run's record as a pack."""
    path = context.runs.path(context.caller, context.run_id)
    if not is_closed(path):
        raise ConflictError("the run has not ended yet")
    pack = Path(tempfile.mkdtemp(prefix="tracewake-")) / f"{context.run_id}.twk"
    try:
        await asyncio.to_thread(lambda: export(open_record(path), pack))
    except BaseException:
        shutil.rmtree(pack.parent)
        raise
    cleanup = BackgroundTask(shutil.rmtree, pack.parent)
    return FileResponse(pack, media_type="application/zip", filename=pack.name, background=cleanup)


async def verify_record(context: RouteContext) -> Response:
    """Check a pack as `tracewake verify --json` does, with this server's key among the pinned ones."""
    signers = [context.runs.signer.public_key, *pinned()]
    with tempfile.TemporaryDirectory(prefix="tracewake-") as folder:
        with open(pack := Path(folder, "pack"), "wb") as file:
            async for block in context.blocks(MAX_UPLOAD_BYTES):
                file.write(block)
        try:
            async with context.verifying:
                await asyncio.to_thread(_check_pack, pack)
                return respond((await asyncio.to_thread(verify_against, pack, signers)).to_json())
        except TracewakeError as error:
            raise FlightError(str(error).replace(str(pack), "that was sent")) from error


def _check_pack(path: Path) -> None:
    try:
        PackStore(path, MAX_UPLOAD_MEMBERS)
    except RecordError as error:
        raise FlightError(f"cannot open the record that was sent: {error}") from error


async def decide(context: RouteContext) -> Response:
    """Forward a chat completion request to the operator's endpoint, and sign for input and output.

    With `run_id`, the receipt counts in that run alone. The endpoint's 400, 413, 422, 429 and 503 are
    passed on, with its reason and its Retry-After. Any other failure of the endpoint is a 502.
    """
    if context.model is None:
        return respond(Problem("no model is configured; start the server with --model-url"), 503)
    if run_id := context.request.query_params.get("run_id", ""):
        context.runs.path(context.caller, run_id)  # Refuses a run that is not the caller's.
    async with context.received(MAX_BODY_BYTES) as file:
        check_chat_request(_read_all(file))
        return respond(await context.model.decide(file, run_id))


async def signing_key(context: RouteContext) -> Response:
    """Give the public key, in PEM form, to pin."""
    signer = context.runs.signer
    return respond(SigningKey("ed25519", signer.fingerprint, public_pem(signer.public_key)))


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[RouteContext], Awaitable[Response]]
    roles: tuple[KeyRole, ...]
    """The roles that may call the route. Empty if it needs no key."""
    takes: Any
    gives: Any
    status: int = 200
    query: tuple[str, ...] = ()


_ANY, _AGENT, _APPROVER = tuple(KeyRole), (KeyRole.AGENT,), (KeyRole.APPROVER,)
_RUN = "/flight/runs/{run_id}"
ROUTES = (
    Route("POST", "/flight/runs", start_run, _AGENT, Opening, RunState, 201),
    Route("GET", "/flight/runs", list_runs, _ANY, None, list[str]),
    Route("GET", _RUN, show_run, _ANY, None, RunState),
    Route("POST", _RUN + "/steps", add_step, _AGENT, Report, Step, 201),
    Route("GET", _RUN + "/steps/{number}", show_step, _ANY, None, Step),
    Route("POST", _RUN + "/steps/{number}/answer", answer_guard, _APPROVER, Reply, Step),
    Route("POST", _RUN + "/end", end_run, _AGENT, Ending, RunState),
    Route("GET", _RUN + "/record", fetch_record, _ANY, None, bytes),
    Route("POST", "/flight/verify", verify_record, _ANY, bytes, dict[str, Any]),
    Route("POST", "/decide", decide, _AGENT, dict[str, Any], Decided, query=("run_id",)),
    Route("GET", "/attest/signing-key", signing_key, (), None, SigningKey),
)
