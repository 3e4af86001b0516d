"""Makes a record in this process: starts the observer, and stores what it reports."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from tracewake.records._format.model import IsolationInfo, RecordHeader
from tracewake.records._record.run_control import ControlRequest
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.text import decode
from tracewake.tracer._config.provenance import describe_environment, source_archive
from tracewake.tracer._config.sandbox_paths import HOME, SYSTEM_PATH, WORKSPACE
from tracewake.tracer._config.spec import RunSpec, with_default_limits
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.peer_credentials import PeerCredentials
from tracewake.tracer._ipc.tree_transfer import TreeMessage
from tracewake.tracer._recorder.connection import ObserverConnection, ProcessConnection
from tracewake.tracer._recorder.control_server import ControlServer, is_caller
from tracewake.tracer._recorder.host_mode import callers_environment
from tracewake.tracer._recorder.receiver import BatchReceiver
from tracewake.tracer._recorder.session import SessionCallbacks

_ENVIRONMENT = {b"PATH": SYSTEM_PATH.encode(), b"HOME": HOME.encode(), b"LANG": b"C.UTF-8"}


@dataclass(frozen=True)
class RecorderContext:
    """The part of a run that the recorder's own process chooses, and never a daemon's client."""

    run_id: str
    out: Path
    sandbox: protocol.SandboxSettings
    tree_messages: Iterable[TreeMessage]
    shares_input: bool = False
    client: int | None = None
    admits: Callable[[PeerCredentials], bool] = is_caller
    """Whether a viewer may pause or kill the run."""


class LocalSession:
    """A `Session`."""

    def __init__(self, spec: RunSpec, recorder_context: RecorderContext, hooks: SessionCallbacks) -> None:
        self.path = recorder_context.out
        self._has_client = recorder_context.client is not None
        with ExitStack() as undo:
            spec, self.link = _start_observer(spec, recorder_context, hooks)
            undo.callback(self.link.close)
            archive = source_archive() if spec.archive_source else None
            self.writer = RecordWriter(
                recorder_context.out, _header(spec, recorder_context, self.link, archive), spec.policy
            )
            undo.callback(self.writer.discard)
            if archive:
                self.writer.keep(archive)
            self._control = ControlServer(recorder_context.run_id, self._obey, recorder_context.admits)
            self._receiver = BatchReceiver(self.link, self.writer, spec.limits.record_bytes, hooks)
            undo.pop_all()
        try:
            self._fill_sandbox(spec, recorder_context)
        except BaseException:
            self.discard()
            raise

    @property
    def paused(self) -> bool:
        return self._receiver.paused

    def send(self, order: protocol.ClientCommand | protocol.HarnessCommand) -> None:
        self.link.send(order)

    def abort(self, reason: str) -> None:
        self._receiver.abort(reason)

    def next_notice(self) -> protocol.ObserverReply:
        return self._receiver.notices.get()

    def close(self) -> None:
        self._control.close()

    def discard(self) -> None:
        self.link.kill()
        self._receiver.join()
        self.close()
        self.writer.discard()

    def _obey(self, request: ControlRequest) -> None:
        self.send(protocol.ViewerRequest(request))
        # A daemon's client that is between steps may never come back to close the run.
        if request is ControlRequest.KILL and self._has_client:
            self.send(protocol.FinishRun(wait_all=False))

    def _fill_sandbox(self, spec: RunSpec, recorder_context: RecorderContext) -> None:
        start = protocol.StartRun(
            sandbox=recorder_context.sandbox,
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
            for piece in recorder_context.tree_messages:
                self.link.channel.send(piece)
        if isinstance(notice := self.next_notice(), protocol.ObserverFailed):
            raise RunError(notice.message)


def _start_observer(
    spec: RunSpec, recorder_context: RecorderContext, hooks: SessionCallbacks
) -> tuple[RunSpec, ObserverConnection]:
    if spec.isolation != "docker":
        environment = (
            callers_environment(recorder_context.sandbox)
            if recorder_context.sandbox.in_place
            else _ENVIRONMENT
        )
        environment = environment | recorder_context.sandbox.project.environment
        return spec, ProcessConnection(environment, share_input=recorder_context.shares_input)
    from tracewake.tracer._docker.connection import ContainerConnection

    spec = structs.replace(spec, limits=with_default_limits(spec.limits))
    return spec, ContainerConnection(
        recorder_context.run_id, spec, recorder_context.sandbox, _ENVIRONMENT, hooks.progress
    )


def _header(
    spec: RunSpec, recorder_context: RecorderContext, link: ObserverConnection, archive: bytes | None
) -> RecordHeader:
    digest = hashlib.sha256(archive).hexdigest() if archive else None
    sandbox = recorder_context.sandbox
    return RecordHeader(
        run_id=recorder_context.run_id,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        title=decode(spec.title),
        workspace=decode(sandbox.workspace or b"") if sandbox.in_place else WORKSPACE,
        home=decode(sandbox.home or HOME.encode()),
        hash_only=spec.hash_only,
        detail=spec.detail,
        default_policy=spec.default_policy,
        links=tuple((decode(link), decode(target)) for link, target in spec.links),
        warnings=tuple((decode(key), decode(problem)) for key, problem in spec.warnings),
        isolation=IsolationInfo(
            mode=spec.isolation,
            user_namespace=spec.isolation == "namespace" and os.geteuid() != 0,
            observer_reachable=sandbox.in_place,
            mounts=tuple(map(decode, spec.mounts)),
            toolchains=tuple(map(decode, spec.toolchains)),
            variables=tuple(map(decode, spec.variables)),
            container=link.container,
            client=recorder_context.client,
        ),
        limits=spec.limits,
        environment=structs.replace(describe_environment(), source_archive=digest),
    )
