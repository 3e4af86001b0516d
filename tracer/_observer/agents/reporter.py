"""Connects the agents' hooks and transcripts to the observer."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tracewake.policy._judging.rules import PolicyRules
from tracewake.records import Event, Operation
from tracewake.records._support.text import decode, encode, truncate
from tracewake.tracer._ipc.messages import ExecCommand, StartRun
from tracewake.tracer._kernel import procfs
from tracewake.tracer._observer.agents.budget import ReportBudget
from tracewake.tracer._observer.agents.claude import ClaudeAdapter
from tracewake.tracer._observer.agents.codex import CodexAdapter
from tracewake.tracer._observer.agents.entries import EntryBuilder
from tracewake.tracer._observer.agents.gemini import GeminiAdapter
from tracewake.tracer._observer.agents.hook_process import HookProcess
from tracewake.tracer._observer.agents.launch import HookInstaller
from tracewake.tracer._observer.agents.opencode import OpencodeAdapter
from tracewake.tracer._observer.agents.reports import HOOK_COMMAND, AgentAdapter
from tracewake.tracer._observer.agents.transcripts import TranscriptFile
from tracewake.tracer._observer.event_loop import EventLoop
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import Tracee
from tracewake.tracer._syscalls.syscall import TraceContext

ADAPTERS: dict[str, type[AgentAdapter]] = {
    "claude": ClaudeAdapter,
    "codex": CodexAdapter,
    "gemini": GeminiAdapter,
    "opencode": OpencodeAdapter,
}
"""By the name of the agent's preset."""
MAX_TRANSCRIPTS = 32
"""How many transcripts are followed at once. Each sub-agent has its own."""
_POLL_SECONDS = 0.5
_MAX_DENIALS = 10
_MAX_DENIAL_LENGTH = 400
_EXPLANATION = (
    "Tracewake enforces the user's policy on this session, and stopped the system calls below. Another route "
    "to the same files or addresses is blocked too. Go on without them, or ask the user to change the policy."
)
_HOOK_ARGUMENTS = (b"-c", HOOK_COMMAND.encode())


class AgentReporter:
    def __init__(
        self, start: StartRun, rules: PolicyRules, context: TraceContext, event_loop: EventLoop
    ) -> None:
        self._started = time.time()
        self._adapters = {
            name: ADAPTERS[name](self._started) for name in start.spec.agents if name in ADAPTERS
        }
        self._event_loop, self._event_buffer = event_loop, context.event_buffer
        self._entries = EntryBuilder(
            self._event_buffer.add_report, context.snapshotter.secrets, hash_only=start.spec.hash_only
        )
        self._installer = HookInstaller(rules, start.environment)
        self._budget = ReportBudget()
        self._shell = os.path.realpath(b"/bin/sh")
        self._transcripts: dict[bytes, TranscriptFile] = {}
        """By path. The one that was written last comes last."""
        self._rules = rules
        self._denials: dict[str, None] = {}
        """Why syscalls were blocked, until a hook passes it on to the model."""
        if context.enforcer:
            context.enforcer.listeners.append(self._on_blocked)
        if any(adapter.transcript for adapter in self._adapters.values()):
            self._event_buffer.listen(self._on_event)
            self._poll()

    def with_hooks(self, command: ExecCommand) -> ExecCommand:
        for agent, adapter in self._adapters.items():
            command = self._installer.install(command, agent, adapter)
        return command

    def is_hook(self, task: Tracee, program: ResolvedFile, argv: Sequence[bytes]) -> bool:
        return (
            tuple(argv[1:]) == _HOOK_ARGUMENTS and program.path == self._shell and not task.process.is_first
        )

    def take_over_hook(self, task: Tracee, program: ResolvedFile, argv: Sequence[bytes]) -> bool:
        """At the end of an exec: if the process is one of our hooks, answer it and return True."""
        if not self.is_hook(task, program, argv):
            return False
        parent = int(procfs.field(procfs.status(task.tid), b"PPid"))
        on_payload = partial(self._on_payload, parent)
        task.process.hook = HookProcess(task.tid, self._event_loop, self._budget, on_payload)
        return True

    def call_id_of(self, task: Tracee) -> str | None:
        """At the end of an exec: return the id of a tool call that the new program's environment holds."""
        for variable in filter(None, (adapter.call_variable for adapter in self._adapters.values())):
            with suppress(OSError):
                environment = b"\0" + procfs.read(b"/proc/%d/environ" % task.tid)
                if value := environment.partition(b"\0%s=" % variable)[2].partition(b"\0")[0]:
                    return self._entries.name(decode(value))
        return None

    def close(self) -> None:
        self._read_transcripts(self._event_buffer.next_seq)
        if self._budget.skipped:
            self._entries.add_skipped(self._budget.skipped)
        self._installer.remove_files()

    def _on_blocked(self, events: Sequence[Event]) -> None:
        # The bootstrap has loaded this, but only for a run that enforces.
        from tracewake.policy._reporting.denials import describe_denial

        if len(self._denials) < _MAX_DENIALS:
            self._denials[truncate(describe_denial(events, self._rules), _MAX_DENIAL_LENGTH)] = None

    def _on_payload(self, pid: int, payload: bytes) -> bytes:
        """Record what a hook reports, and return what the hook prints."""
        reply = ""
        for agent, adapter in self._adapters.items():
            if adapter.transcript is None:
                self._record(payload, agent, adapter, pid, self._event_buffer.next_seq)
                reply = reply or self._tell_of_denials(adapter, payload)
        return encode(reply)

    def _tell_of_denials(self, adapter: AgentAdapter, payload: bytes) -> str:
        with suppress(Exception):  # The payload can have any shape.
            if (
                self._denials
                and (reply := adapter.reply(json.loads(payload), self._explanation())) is not None
            ):
                self._denials.clear()
                return reply
        return ""

    def _explanation(self) -> str:
        return "\n".join([_EXPLANATION, *(f"- {line}" for line in self._denials)])

    def _on_event(self, event: Event) -> None:
        """Look for new lines at each event of a writer: under `--detail access`, a write is not an event."""
        if event.operation is Operation.OPEN_WRITE and event.path and event.completed:
            self._follow(event.path, event.pid)
        self._read_transcripts(event.seq, event.pid)

    def _follow(self, path: bytes, pid: int) -> None:
        for agent, adapter in self._adapters.items():
            if adapter.transcript and adapter.transcript.search(path):
                known = self._transcripts.pop(path, None)
                transcript = known or TranscriptFile(path, agent, type(adapter)(self._started), pid)
                transcript.pid, self._transcripts[path] = pid, transcript
        if len(self._transcripts) > MAX_TRANSCRIPTS:
            del self._transcripts[next(iter(self._transcripts))]

    def _poll(self) -> None:
        self._read_transcripts(self._event_buffer.next_seq)
        self._event_loop.after(_POLL_SECONDS, self._poll)

    def _read_transcripts(self, seq: int, pid: int | None = None) -> None:
        for transcript in [it for it in self._transcripts.values() if pid in (None, it.pid)]:
            for line in transcript.new_lines(self._budget):
                self._transcripts[transcript.path] = self._transcripts.pop(transcript.path)
                self._record(line, transcript.agent, transcript.adapter, transcript.pid, seq)

    def _record(self, message: bytes, agent: str, adapter: AgentAdapter, pid: int, seq: int) -> None:
        if self._entries.is_full or not self._budget.admit(len(message)):
            self._budget.skipped += 1
            return
        # The message can have any shape. It is not evidence, so failing to read it is not a gap.
        with suppress(Exception):
            for report in adapter.parse(json.loads(message)):
                extra = {"agent": agent, "pid": pid, "seq": seq, "micros": self._event_buffer.micros}
                extra |= {"approximate": True} if adapter.is_approximate else {}
                self._entries.add(report, adapter.shell_tools, extra, _working_directory(pid))


def _working_directory(pid: int) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/cwd")
    return "/"
