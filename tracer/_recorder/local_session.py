"""Makes a record in this process: starts the observer, and stores what it reports."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct, structs

from tracewake.records._format.model import (
    ROOT_VERSION,
    VERSION,
    EnforcementMode,
    IsolationInfo,
    RecordHeader,
    TrustLevel,
)
from tracewake.records._record.folder import make_record_folder
from tracewake.records._record.run_control import ControlRequest
from tracewake.records._support.text import decode
from tracewake.tracer._config.provenance import describe_environment, source_archive
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages
from tracewake.tracer._ipc.peer_credentials import PeerCredentials
from tracewake.tracer._ipc.tree_transfer import TreeMessage
from tracewake.tracer._recorder import originals
from tracewake.tracer._recorder.connection import ObserverConnection
from tracewake.tracer._recorder.control_server import ControlServer, is_caller
from tracewake.tracer._recorder.receiver import BatchReceiver
from tracewake.tracer._recorder.session import SessionCallbacks


class RecorderContext(Struct, frozen=True):
    """The settings that the recorder's own process chooses, and never a daemon's client."""

    run_id: str
    out: Path
    sandbox: SandboxSettings
    tree_messages: Iterable[TreeMessage]
    shares_input: bool = False
    client: int | None = None
    admits: Callable[[PeerCredentials], bool] = is_caller
    """Whether a viewer may pause or kill the run."""


class LocalSession:
    """A `Session` whose record this process writes. `connect` starts the observer."""

    def __init__(
        self,
        spec: RunSpec,
        context: RecorderContext,
        callbacks: SessionCallbacks,
        connect: Callable[[RunSpec, RecorderContext, SessionCallbacks], ObserverConnection],
    ) -> None:
        spec = structs.replace(spec, limits=context.sandbox.mode.complete_limits(spec.limits))
        self.path = context.out
        self._has_client = context.client is not None
        self._warn = callbacks.progress
        self._sandbox = context.sandbox
        with ExitStack() as undo:
            undo.callback(self._remove_originals)
            self.connection = connection = connect(spec, context, callbacks)
            undo.callback(connection.close)
            undo.callback(connection.kill)
            make_record_folder(context.out)
            undo.callback(shutil.rmtree, context.out, ignore_errors=True)
            if context.sandbox.originals:
                self._sandbox = originals.with_store(context.sandbox, context.run_id, self._warn)
            started = datetime.now(UTC)  # It must not be later than the start of the observer's clock.
            start = messages.StartRun(spec=spec, sandbox=self._sandbox, environment=connection.environment)
            self._send_now([start])
            # The observer sets up the sandbox meanwhile. It runs nothing until it is sent a step.
            from tracewake.records._record.writer import RecordWriter

            archive = source_archive() if spec.archive_source else None
            header = _header(spec, context, connection, archive, started)
            self.writer = RecordWriter(context.out, header, spec.policy, has_folder=True)
            undo.callback(self.writer.abandon)
            if archive:
                self.writer.keep(archive)
            on_request = self._on_control_request
            questions = None
            if spec.enforcement is EnforcementMode.ASK:
                from tracewake.tracer._recorder.question_broker import QuestionBroker

                workspace = context.sandbox.candidate_workspace
                questions = QuestionBroker(self.writer, workspace, spec.ask_seconds, connection.send)
            on_viewer = questions.add_viewer if questions else None
            self._control = ControlServer(
                context.run_id, on_request, context.admits, connection.pid, on_viewer
            )
            self.receiver = BatchReceiver(
                connection, self.writer, spec.limits.record_bytes, callbacks, questions
            )
            undo.pop_all()
        try:
            if settings := self._sandbox.originals:
                originals.complete_store(settings, context.out, self._warn)
            self._fill_sandbox(context)
            if questions:
                questions.start()
        except BaseException:
            self.discard()
            raise

    @property
    def paused(self) -> bool:
        return self.receiver.paused

    def send(self, command: messages.ClientCommand | messages.HarnessCommand) -> None:
        self.connection.send(command)

    def abort(self, reason: str) -> None:
        self.receiver.abort(reason)

    def next_reply(self) -> messages.ObserverReply:
        return self.receiver.replies.get()

    def close(self) -> None:
        self._control.close()
        if settings := self._sandbox.originals:
            for note in originals.unsaved_notes(settings):
                self._warn(note)

    def discard(self) -> None:
        self.connection.kill()
        self.receiver.join()
        self._control.close()
        self.writer.discard()
        self._remove_originals()

    def _remove_originals(self) -> None:
        if (settings := self._sandbox.originals) and settings.store:
            shutil.rmtree(settings.store, ignore_errors=True)

    def _on_control_request(self, request: ControlRequest) -> None:
        self.send(messages.ViewerRequest(request))
        # A daemon's client that is between steps may never come back to close the run.
        if request is ControlRequest.KILL and self._has_client:
            self.send(messages.FinishRun(wait_all=False))

    def _send_now(self, commands: Iterable[messages.StartRun | TreeMessage]) -> None:
        with suppress(OSError):  # If the observer has exited, the next reply says why.
            for command in commands:
                self.connection.channel.send(command)

    def _fill_sandbox(self, context: RecorderContext) -> None:
        self._send_now(context.tree_messages)
        if isinstance(reply := self.next_reply(), messages.ObserverFailed):
            raise RunError(reply.message)
        if isinstance(reply, messages.SandboxReady) and reply.note:
            self._warn(reply.note)


def _header(
    spec: RunSpec,
    context: RecorderContext,
    connection: ObserverConnection,
    archive: bytes | None,
    started: datetime,
) -> RecordHeader:
    digest = hashlib.sha256(archive).hexdigest() if archive else None
    sandbox, trust = context.sandbox, connection.trust or context.sandbox.mode.trust(as_root=spec.as_root)
    return RecordHeader(
        version=ROOT_VERSION if spec.as_root else VERSION,
        run_id=context.run_id,
        started=started.isoformat(timespec="milliseconds"),
        title=decode(spec.title),
        workspace=decode(sandbox.candidate_workspace),
        home=decode(sandbox.home),
        repository_subfolder=decode(spec.repository_subfolder),
        hash_only=spec.hash_only,
        detail=spec.detail,
        default_policy=spec.default_policy,
        enforcement=spec.enforcement,
        links=tuple((decode(link), decode(target)) for link, target in spec.links),
        warnings=tuple((decode(key), decode(problem)) for key, problem in spec.warnings),
        isolation=IsolationInfo(
            mode=spec.isolation,
            user_namespace=not (sandbox.mode.is_host or sandbox.mode.is_container) and os.geteuid() != 0,
            observer_reachable=trust is TrustLevel.REACHABLE,
            trust=trust,
            as_root=spec.as_root,
            network=spec.network,
            mounts=tuple(map(decode, spec.mounts)),
            toolchains=tuple(map(decode, spec.toolchains)),
            variables=tuple(map(decode, spec.variables)),
            container=connection.container,
            client=context.client,
        ),
        limits=spec.limits,
        environment=structs.replace(describe_environment(), source_archive=digest),
    )
