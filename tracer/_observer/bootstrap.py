"""Loads the policy and all modules before the observer enters the sandbox, where it cannot import."""

import os
import stat
from importlib import import_module
from typing import TYPE_CHECKING

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._judging.rules import PolicyRules
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import TracewakeError
from tracewake.records._format.model import DetailLevel, EnforcementMode, JournalEntry
from tracewake.records._support.redaction import SecretRedactor
from tracewake.records._support.text import decode
from tracewake.tracer._fs.content_filter import ContentFilter
from tracewake.tracer._fs.inodes import InodeTracker
from tracewake.tracer._fs.originals import OriginalsKeeper
from tracewake.tracer._fs.resolver import PathResolver
from tracewake.tracer._fs.snapshots import Snapshotter
from tracewake.tracer._fs.snapshots_attached import AttachedSnapshotter
from tracewake.tracer._fs.snapshots_host import HostSnapshotter
from tracewake.tracer._fs.snapshots_overlay import OverlaySnapshotter, RootOverlaySnapshotter
from tracewake.tracer._fs.snapshots_root import RootSnapshotter
from tracewake.tracer._fs.system_changes import SystemChanges
from tracewake.tracer._ipc.messages import StartRun
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._observer.event_loop import EventLoop
from tracewake.tracer._sandbox.context import SandboxContext
from tracewake.tracer._state.cpu_sharing import CpuSharing
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.fast_paths import FastPath, choose_fast_paths
from tracewake.tracer._syscalls import seccomp_stages
from tracewake.tracer._syscalls.enforcer import Enforcer
from tracewake.tracer._syscalls.known_results import KnownResults
from tracewake.tracer._syscalls.syscall import TraceContext

if TYPE_CHECKING:
    from tracewake.policy._judging.service import ServiceJudge
    from tracewake.tracer._fs.git_survey import GitSurvey
    from tracewake.tracer._observer.agents.reporter import AgentReporter
    from tracewake.tracer._observer.fake_service import FakeService
    from tracewake.tracer._syscalls.socket_watcher import SocketWatcher


class ObserverBootstrap:
    def __init__(self, start: StartRun, roots: PatternRoots) -> None:
        self.start = start
        self.policy = parse_policy(start.spec.policy, "the policy")
        links = [(decode(link), decode(target)) for link, target in start.spec.links]
        self.rules = PolicyRules(
            self.policy, roots, map(decode, start.spec.toolchains), links=links, honours_approvals=True
        )
        self.service_judge: ServiceJudge | None = None
        self._watcher: type[SocketWatcher] | None = None
        mode, detail = start.sandbox.mode, start.spec.detail
        if (start.spec.network or mode.is_host) and detail.includes(DetailLevel.IO):
            from tracewake.tracer._syscalls import socket_watcher

            self._watcher = socket_watcher.SocketWatcher
        sockets = self._watcher is not None
        self._fast_paths = choose_fast_paths(
            detail, system_is_writable=start.spec.as_root or mode.is_attached
        )
        self.filter = seccomp_stages.first(
            native(), detail, is_only=mode.is_attached, sockets=sockets, fast_paths=self._fast_paths
        )
        self._git_survey: GitSurvey | None = None
        if start.sandbox.may_hold_repository:
            from tracewake.tracer._fs import git_survey

            self._git_survey = git_survey.GitSurvey(
                start.sandbox.candidate_workspace, only_small=mode.is_host
            )
        self._artifacts = ArtifactRules(self.policy, roots)
        self._service: type[FakeService] | None = None
        if self.policy.service:
            from tracewake.policy._judging import service
            from tracewake.tracer._observer import fake_service

            self.service_judge = service.ServiceJudge(self.policy.service)
            self._service = fake_service.FakeService
        self._reporter: type[AgentReporter] | None = None
        if start.spec.agents:
            from tracewake.tracer._observer.agents import reporter

            self._reporter = reporter.AgentReporter
            if start.spec.enforcement is not EnforcementMode.OBSERVE:
                import_module("tracewake.policy._reporting.denials")

    def context(self, event_buffer: EventBuffer, sandbox_context: SandboxContext) -> TraceContext:
        start, spec = self.start, self.start.spec
        layers, system = sandbox_context.layers, SystemChanges(is_writable=spec.as_root)
        inodes = InodeTracker(copies_up=spec.as_root or layers is not None)
        secrets, roots = SecretRedactor(spec.secrets), self.rules.roots
        content_filter = ContentFilter(event_buffer, self._artifacts, roots, secrets, spec.hash_only)
        parts = event_buffer, inodes, self.rules, self._artifacts.needs_content, content_filter
        snapshotter: Snapshotter
        if start.sandbox.mode.is_attached:
            snapshotter = AttachedSnapshotter(*parts, policy=self.policy, inspected=self._artifacts.inspected)
        elif sandbox_context.is_host:
            snapshotter = HostSnapshotter(*parts, policy=self.policy, hidden=start.sandbox.hidden)
        elif layers and spec.as_root:
            snapshotter = RootOverlaySnapshotter(*parts, system=system, layers=layers)
        elif layers:
            snapshotter = OverlaySnapshotter(*parts, layers=layers)
        elif spec.as_root:
            snapshotter = RootSnapshotter(*parts, system=system)
        else:
            snapshotter = Snapshotter(*parts)
        snapshotter.git_survey = self._git_survey
        runtime = (*map(os.fsencode, (*SYSTEM_FOLDERS, "/proc", "/sys", "/dev")), *spec.toolchains)
        context = TraceContext(
            PathResolver(
                _standard_input(),
                sandbox_context.is_host,
                sandbox_context.own_dirs,
                start.sandbox.mode.is_attached,
            ),
            inodes,
            snapshotter,
            event_buffer,
            runtime_prefixes=tuple(folder + b"/" for folder in runtime),
            own_prefixes=(sandbox_context.workspace + b"/", b"/dev/shm/"),
            system=system,
            originals=OriginalsKeeper(start.sandbox, self.rules, inodes) if start.sandbox.originals else None,
            detail=spec.detail,
            is_host=sandbox_context.is_host,
            adds_filters=not start.sandbox.mode.is_attached,
            service_port=self.policy.service.port if self.policy.service else None,
            fast_paths=self._fast_paths,
            cpu_sharing=CpuSharing(FastPath.SHARED_CPU in self._fast_paths),
        )
        if FastPath.KNOWN_RESULTS in self._fast_paths:
            context.known_results = KnownResults(context)
        context.sockets = self._watcher(context) if self._watcher else None
        if spec.enforcement is not EnforcementMode.OBSERVE:
            context.enforcer = Enforcer(self.rules, event_buffer)
        return context

    def agent_reporter(self, event_loop: EventLoop, context: TraceContext) -> "AgentReporter | None":
        return self._reporter(self.start, self.rules, context, event_loop) if self._reporter else None

    def service(self, event_loop: EventLoop, context: TraceContext) -> "FakeService | None":
        if self._service is None or self.policy.service is None:
            return None
        service = self.policy.service
        try:
            return self._service(service, event_loop, context, self._on_entry)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise TracewakeError(f"the policy's service cannot have port {service.port}: {cause}") from error

    def _on_entry(self, entry: JournalEntry) -> None:
        assert self.service_judge
        if cause := self.service_judge.feed(entry).undecided:
            raise TracewakeError(cause)


def _standard_input() -> os.stat_result | None:
    """Return the stat of stdin if it is a file or named pipe, whose host path is wrong in the sandbox."""
    found = os.fstat(0)
    named = os.readlink("/proc/self/fd/0").startswith("/")
    return found if named and not stat.S_ISCHR(found.st_mode) else None
