"""Makes a record in this process: starts the observer, and stores what it reports."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from tracewake.records._format.model import Header, Isolation
from tracewake.records._record.run_control import Request
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.text import decode
from tracewake.tracer._config.provenance import describe_environment, source_archive
from tracewake.tracer._config.sandbox_paths import HOME, SYSTEM_PATH, WORKSPACE
from tracewake.tracer._config.spec import Spec, with_default_limits
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.peer_credentials import Peer
from tracewake.tracer._ipc.tree_transfer import Piece
from tracewake.tracer._recorder.connection import Link, ProcessLink
from tracewake.tracer._recorder.control_server import ControlServer, is_caller
from tracewake.tracer._recorder.host_mode import callers_environment
from tracewake.tracer._recorder.receiver import Intake
from tracewake.tracer._recorder.session import Hooks

_ENVIRONMENT = {b"PATH": SYSTEM_PATH.encode(), b"HOME": HOME.encode(), b"LANG": b"C.UTF-8"}


@dataclass(frozen=True)
class Venue:
    """The part of a run that the recorder's own process chooses, and never a daemon's client."""

    run_id: str
    out: Path
    sandbox: protocol.Sandbox
    parcels: Iterable[Piece]
    shares_input: bool = False
    client: int | None = None
    admits: Callable[[Peer], bool] = is_caller
    """Whether a viewer may pause or kill the run."""


class Recording:
    """A `Session`."""

    def __init__(self, spec: Spec, venue: Venue, hooks: Hooks) -> None:
        self.path = venue.out
        self._has_client = venue.client is not None
        with ExitStack() as undo:
            spec, self.link = _start_observer(spec, venue, hooks)
            undo.callback(self.link.close)
            archive = source_archive() if spec.archive_source else None
            self.writer = RecordWriter(venue.out, _header(spec, venue, self.link, archive), spec.policy)
            undo.callback(self.writer.discard)
            if archive:
                self.writer.keep(archive)
            self._control = ControlServer(venue.run_id, self._obey, venue.admits)
            self._intake = Intake(self.link, self.writer, spec.limits.record_bytes, hooks)
            undo.pop_all()
        try:
            self._fill_sandbox(spec, venue)
        except BaseException:
            self.discard()
            raise

    @property
    def paused(self) -> bool:
        return self._intake.paused

    def send(self, order: protocol.Command) -> None:
        self.link.send(order)

    def abort(self, reason: str) -> None:
        self._intake.abort(reason)

    def next_notice(self) -> protocol.Notice:
        return self._intake.notices.get()

    def close(self) -> None:
        self._control.close()

    def discard(self) -> None:
        self.link.kill()
        self._intake.join()
        self.close()
        self.writer.discard()

    def _obey(self, request: Request) -> None:
        self.send(protocol.Control(request))
        # A daemon's client that is between steps may never come back to close the run.
        if request is Request.KILL and self._has_client:
            self.send(protocol.Finish(wait_all=False))

    def _fill_sandbox(self, spec: Spec, venue: Venue) -> None:
        start = protocol.Start(
            sandbox=venue.sandbox,
            policy=spec.policy,
            toolchains=spec.toolchains,
            links=spec.links,
            detail=spec.detail,
            limits=spec.limits,
            hold_on_violation=spec.hold_on_violation,
            hash_only=spec.hash_only,
            secrets=spec.secrets,
            environment=self.link.environment,
        )
        with suppress(OSError):  # An observer that has gone has said why, or its end is noticed.
            self.link.channel.send(start)
            for piece in venue.parcels:
                self.link.channel.send(piece)
        if isinstance(notice := self.next_notice(), protocol.Failed):
            raise RunError(notice.message)


def _start_observer(spec: Spec, venue: Venue, hooks: Hooks) -> tuple[Spec, Link]:
    if spec.isolation != "docker":
        environment = callers_environment(venue.sandbox) if venue.sandbox.in_place else _ENVIRONMENT
        environment = environment | venue.sandbox.project.environment
        return spec, ProcessLink(environment, share_input=venue.shares_input)
    from tracewake.tracer._docker.connection import ContainerLink

    spec = structs.replace(spec, limits=with_default_limits(spec.limits))
    return spec, ContainerLink(venue.run_id, spec, venue.sandbox, _ENVIRONMENT, hooks.progress)


def _header(spec: Spec, venue: Venue, link: Link, archive: bytes | None) -> Header:
    digest = hashlib.sha256(archive).hexdigest() if archive else None
    sandbox = venue.sandbox
    return Header(
        run_id=venue.run_id,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        title=decode(spec.title),
        workspace=decode(sandbox.workspace or b"") if sandbox.in_place else WORKSPACE,
        home=decode(sandbox.home or HOME.encode()),
        hash_only=spec.hash_only,
        detail=spec.detail,
        default_policy=spec.default_policy,
        links=tuple((decode(link), decode(target)) for link, target in spec.links),
        warnings=tuple((decode(key), decode(problem)) for key, problem in spec.warnings),
        isolation=Isolation(
            mode=spec.isolation,
            user_namespace=spec.isolation == "namespace" and os.geteuid() != 0,
            observer_reachable=sandbox.in_place,
            mounts=tuple(map(decode, spec.mounts)),
            toolchains=tuple(map(decode, spec.toolchains)),
            variables=tuple(map(decode, spec.variables)),
            container=link.container,
            client=venue.client,
        ),
        limits=spec.limits,
        environment=structs.replace(describe_environment(), source_archive=digest),
    )
