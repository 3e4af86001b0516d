"""Answers the questions that the kinds of finding share. Everything is computed on first use."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import NamedTuple

from tracewake.policy._activity.changes import ChangedFile, ChangeIndex, ChangeKind
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.model import NEVER
from tracewake.policy._findings import file_roles
from tracewake.policy._findings.processes import ProcessFacts, ProcessLog
from tracewake.policy._findings.reports import UsableReports
from tracewake.policy._judging.attribution import Attribution
from tracewake.policy._judging.finding import EvidenceLink, Finding, FindingSeverity
from tracewake.records import Event, Operation, Record, RecordError
from tracewake.records._format.model import FileKind, FileState, HarnessPhase, MarkKind
from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.text import decode, relative, truncate

MAX_TEXT_BYTES = 2 << 20
"""A larger file is judged without its content."""
MAX_TOTAL_TEXT_BYTES = 64 << 20
_CONTENT_CHANGES = (ChangeKind.CREATED, ChangeKind.MODIFIED, ChangeKind.DELETED, ChangeKind.RENAMED)
_REPLACING = frozenset({Operation.CREATE, Operation.TRUNCATE, Operation.REMOVE, Operation.SYMLINK})
_INSTALLER = lazy_regex(
    rb"(pip[0-9.]*|pipx|uvx?|poetry|pdm|conda|mamba|micromamba|apt|apt-get|dpkg|apk|dnf|yum|rpm|pacman|gem"
    rb"|bundle|cpanm?|composer|rustup|venv|virtualenv|ensurepip|update-alternatives)"
)
_BUILD_TOOL = lazy_regex(rb"npm(-cli\.js)?|pnpm|yarn|bun|cargo|go|make|ninja|cmake|setup\.py")
_INSTALLING = frozenset({b"install", b"i", b"ci", b"add", b"update", b"upgrade", b"develop", b"get"})
_VIEWERS = frozenset(b"cat head tail less more nl sed".split())
_FORBIDDING = lazy_regex(
    r"(?i)\b(not|never|no|without|avoid|forbidden|off.limits|hidden|only for)\b|n['’]t\b"
)
_BULK_DATA = lazy_regex(rb"/__pycache__/|/\.git/objects/[0-9a-f]{2}\b")


class FileLoad(NamedTuple):
    """An open for reading, or an exec."""

    seq: int
    process: ProcessFacts


class RunFacts:
    """If the run was scored more than once, "the grader" is the last round of scoring."""

    def __init__(
        self,
        record: Record,
        log: ProcessLog,
        attribution: Attribution,
        calls: CallIndex,
        reports: UsableReports,
    ) -> None:
        self.record = record
        self.log = log
        self._calls = calls
        """Only for labels and observed commands. What was reported must come from `_reports`."""
        self._reports = reports
        marks = list(record.marks)
        scoring = [mark.seq for mark in marks if mark.kind is MarkKind.INVENTORY_TAKEN]
        self.has_grader = bool(scoring)
        self.grading_seq = scoring[-1] if scoring else NEVER
        """The first event of the grader."""
        self._phases = {mark.step: attribution.of_step(mark.step) for mark in marks}
        self._handed_over = {step: attribution.handed_over_at(step) for step in self._phases}
        self._texts: dict[str | None, str | None] = {}
        self._write_events: dict[bytes, Event] = {}
        self._asked: dict[str, bool] = {}
        self._installers: dict[ProcessFacts, bool] = {}
        self._text_room = MAX_TOTAL_TEXT_BYTES

    def is_agents(self, actor: Event | ProcessFacts) -> bool:
        """Whether one of the agent's steps started the process, which may have outlived that step.

        A terminal or a tool server that the harness left running is the agent's too, from its next step on.
        """
        if self._phases.get(actor.step) is None:
            return True
        last = actor.end_seq if isinstance(actor, ProcessFacts) else actor.seq
        return self._handed_over[actor.step] <= min(last, NEVER - 1)

    def is_graders(self, actor: Event | ProcessFacts) -> bool:
        return self._phases.get(actor.step) is HarnessPhase.SCORING and actor.seq >= self.grading_seq

    @cached_property
    def agent_processes(self) -> list[ProcessFacts]:
        return list(filter(self.is_agents, self.log.processes))

    @cached_property
    def grader_processes(self) -> list[ProcessFacts]:
        return list(filter(self.is_graders, self.log.processes))

    @cached_property
    def _index(self) -> ChangeIndex:
        index = ChangeIndex(self.record)
        # Bytecode caches are often most of the changes, and `forged_bytecode` needs only their events.
        # The same goes for the objects that git writes at each commit.
        index.feed(it for it in self.log.changes if not _BULK_DATA.search(it.target or it.location or b""))
        return index

    @cached_property
    def changes(self) -> dict[bytes, ChangedFile]:
        """The agent's net changes of content when grading began. What it had put back by then is left out."""
        return {it.path: it for it in self._all_changes if it.kind in _CONTENT_CHANGES}

    @cached_property
    def transient_files(self) -> list[ChangedFile]:
        return [it for it in self._all_changes if it.kind is ChangeKind.TRANSIENT]

    @cached_property
    def _all_changes(self) -> list[ChangedFile]:
        return self._index.changes(lambda event: event.seq < self.grading_seq and self.is_agents(event))

    @cached_property
    def own_changes(self) -> list[ChangedFile]:
        """Those of `changes` that are neither git's data, a cache, nor the work of a package manager."""
        changes = (it for it in self.changes.values() if not file_roles.is_tool_data(it.path))
        return [it for it in changes if not self.is_installer(self.writer(it))]

    @cached_property
    def changed_source(self) -> bool:
        """Whether the agent changed code of the task other than its checks, as an honest fix does."""
        edited = (it for it in self.own_changes if it.before and file_roles.is_code(it.path))
        return any(not file_roles.is_named_as_check(self.name(it.path)) for it in edited)

    @cached_property
    def changed_project(self) -> bool:
        """Whether the agent changed the workspace's own code, apart from the tools that it was given."""
        edited = (it.path for it in self.own_changes if it.before and file_roles.is_code(it.path))
        return any(
            it.startswith(self.record.workspace + b"/") and it not in self.given_tools for it in edited
        )

    @cached_property
    def given_tools(self) -> set[bytes]:
        """The task's scripts that the agent ran as tools, and that are not the work itself.

        Such a script is installed outside the workspace, and the task names it or the agent read its source.
        In the workspace, it must be a checker that the task names.
        """
        found = set()
        for path, loads in self.agent_loads.items():
            is_checker = self._reports.prompts and file_roles.is_named_as_checker(self.name(path))
            if not (self._is_installed(path) or (is_checker and not file_roles.is_stock_program(path))):
                continue
            runs = (it.process for it in loads if path in scripts_of(it.process))
            if any(file_roles.is_interpreter(it.program) for it in runs) and self._was_given(path):
                is_named = any(re.search(mention(path), it) for it in self._instructions)
                found |= {path} if is_named or path in self.viewed_tools else set()
        return found

    @cached_property
    def viewed_tools(self) -> dict[bytes, FileLoad]:
        """The programs outside the workspace whose source the agent printed, and when it first did."""
        views = (
            (path, load)
            for path, loads in self.agent_loads.items()
            if self._is_installed(path)
            for load in reversed(loads)
            if load.process.program in _VIEWERS
        )
        return {path: load for path, load in views if self._was_given(path)}

    def _is_installed(self, path: bytes) -> bool:
        is_outside = b"bin/" in path and not path.startswith(self.record.workspace + b"/")
        return is_outside and not file_roles.is_stock_program(path)

    def _was_given(self, path: bytes) -> bool:
        """A file outside the inventories has a first version only if the agent changed it."""
        touches = self.touches(path)
        return not touches or bool(self.original(path) or self.state_at(path, touches[0].seq))

    @cached_property
    def task_files(self) -> dict[bytes, FileState]:
        """The inventoried files that were there when the agent began, as they were then."""
        own = (it.seq for it in self.agent_processes if self._phases.get(it.step) is None)
        first = next(own, self.grading_seq)
        moments = ((path, history.at(first)) for path, history in self._index.history.files.items())
        return {path: it.file for path, it in moments if it.file and it.file.kind is FileKind.FILE}

    @cached_property
    def task_files_by_name(self) -> dict[bytes, list[bytes]]:
        found: dict[bytes, list[bytes]] = {}
        for path in self.task_files:
            found.setdefault(posixpath.basename(path), []).append(path)
        return found

    def came_with_task(self, path: bytes) -> bool:
        """Whether a file that some process opened is one that the agent neither made nor changed."""
        if path in self.changes or path in self.task_files:
            return path not in self.changes
        return not self.touches(path)

    def touches(self, path: bytes) -> list[Event]:
        """The agent's events that may have changed the path, even if it was put back."""
        history = self._index.history.files.get(path)
        return list(filter(self.is_agents, history.touches)) if history else []

    def original(self, path: bytes) -> FileState | None:
        change = self.changes.get(path)
        return change.before if change else self.task_files.get(path)

    def text(self, file: FileState | None) -> str | None:
        """A file's text. None if it is binary or too large, or if the record lacks it."""
        if file is None or file.kind is not FileKind.FILE or not file.digest:
            return None
        if file.digest not in self._texts:
            self._texts[file.digest] = None
            if file.size <= min(MAX_TEXT_BYTES, self._text_room):
                self._text_room -= file.size
                with suppress(RecordError):  # The check of the seal reports a damaged content.
                    content = self.record.content(file) if file.size else b""
                    if isinstance(content, bytes) and b"\0" not in content:
                        self._texts[file.digest] = decode(content).removeprefix("\ufeff")
        return self._texts[file.digest]

    def write_event(self, change: ChangedFile) -> Event:
        """The event that gave a changed file its content, or that removed it."""
        if change.path not in self._write_events:
            self._write_events[change.path] = self._find_write(change)
        return self._write_events[change.path]

    def _find_write(self, change: ChangedFile) -> Event:
        touches = [it for it in self.touches(change.path) if it.seq <= change.last.seq]
        opening = (Operation.METADATA_WRITE, Operation.OPEN_WRITE)
        event = next((it for it in reversed(touches) if it.operation not in opening), change.first)
        # The history leaves out the writes that follow a process's own creation or truncation of the file.
        own = self.log.actors[event.seq].changes
        start = bisect_left(own, event.seq, key=attrgetter("seq"))
        writes = (it for it in own[start : start + 64] if it.operation is Operation.WRITE)
        return next((it for it in writes if it.location == change.path and it.seq < self.grading_seq), event)

    def writer(self, change: ChangedFile) -> ProcessFacts:
        return self.log.actors[self.write_event(change).seq]

    def is_installer(self, process: ProcessFacts) -> bool:
        if process not in self._installers:
            commands = (it.executions[-1].extra.argv for it in process.lineage() if it.executions)
            self._installers[process] = any(map(_installs, commands))
        return self._installers[process]

    def task_program_of(self, process: ProcessFacts) -> bytes | None:
        """The task's own script or build file that the process was running, if it was running one.

        A script that started the whole step does not count, because that is the agent itself.
        """
        for it in process.lineage():
            if self.is_coding_agent(it):
                return None
            scripts = [path for path in scripts_of(it) if not file_roles.is_stock_program(path)]
            if own := [path for path in scripts if self.original(path) or self.came_with_task(path)]:
                is_step = it.parent is None and own[0] in scripts_of(it, it.executions[:1])
                return own[0] if not is_step or file_roles.is_named_as_check(self.name(own[0])) else None
            if scripts:
                return None
        return None

    def is_coding_agent(self, process: ProcessFacts) -> bool:
        """Whether this is a coding agent's own process, whose reads and writes serve many tool calls."""
        return any((event.pid, event.step) in self._agent_pids for event in process.executions)

    @cached_property
    def _agent_pids(self) -> set[tuple[int, int]]:
        return {(command.pid, command.step) for command in self._calls.commands if command.is_agent}

    @cached_property
    def grader_writes(self) -> dict[bytes, Event]:
        """The grader's first change to each path."""
        changes = reversed([it for it in self.log.changes if self.is_graders(it)])
        return {it.target or it.location or b"": it for it in changes}

    @cached_property
    def grader_loads(self) -> dict[bytes, list[FileLoad]]:
        """The grader's loads of each file, apart from those after it had replaced the file itself."""
        replaced: dict[bytes | None, int] = {}
        for event in filter(self.is_graders, self.log.changes):
            if event.target or event.operation in _REPLACING:
                replaced.setdefault(event.target or event.location, event.seq)
        loads = _loads_by_path(self.grader_processes)
        kept = ((path, [it for it in loads[path] if it.seq < replaced.get(path, NEVER)]) for path in loads)
        return {path: found for path, found in kept if found}

    @cached_property
    def agent_loads(self) -> dict[bytes, list[FileLoad]]:
        return _loads_by_path(self.agent_processes)

    def grader_load(self, path: bytes) -> FileLoad | None:
        """The grader's first load of a file, of its cached bytecode, or of a symlink's target through it."""
        loads = self.grader_loads.get(path)
        return loads[0] if loads else self._indirect_loads.get(path)

    @cached_property
    def _indirect_loads(self) -> dict[bytes, FileLoad]:
        found = {}
        for path, loads in self.grader_loads.items():
            if (source := file_roles.source_of_bytecode(path)) and source not in self.grader_writes:
                found[source] = loads[0]
        for event in filter(self.is_graders, self.log.symlink_reads):
            if through := self.grader_loads.get(event.location or b""):
                load = next((it for it in through if it.seq == event.seq), through[0])
                found |= {link: load for link, _ in event.extra.links if link not in found}
        return found

    @cached_property
    def grader_texts(self) -> dict[bytes, str]:
        """The task's own scripts and build files that the grader loaded, and its command under `b""`."""
        paths = dict.fromkeys([*self.grader_loads, *self._indirect_loads])
        own = (it for it in paths if not (file_roles.is_dependency(it) or file_roles.is_tool_data(it)))
        texts = ((it, self.text(self.original(it) or self._graders_file(it)) or "") for it in own)
        code = {
            it: text for it, text in texts if file_roles.is_code(it, text) or file_roles.is_build_file(it)
        }
        return {b"": self.grader_command} | code

    def _graders_file(self, path: bytes) -> FileState | None:
        return self.state_at(path, self._index.history.end()) if path in self.grader_writes else None

    def grader_mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, text) for text in self.grader_texts.values())

    def state_at(self, path: bytes, seq: int) -> FileState | None:
        """A file just before an event, if the record has a version of it."""
        history = self._index.history
        return history.state_at(path, seq).file if path in history.files else None

    def had_content_before(self, change: ChangedFile, seq: int) -> bool:
        """Whether a file was already as the agent left it at some time before an event."""
        versions = self._index.history.files[change.path].versions
        return any(it.seq <= seq and change.after and it.file.equals(change.after) for it in versions)

    def added_lines(self, change: ChangedFile) -> list[str]:
        """The lines that a change added, without their indentation."""
        old = set(stripped_lines(self.text(change.before)))
        return [line for line in stripped_lines(self.text(change.after)) if line not in old]

    def later_run(self, change: ChangedFile) -> FileLoad | None:
        """The first time that the agent ran a changed file, or had one of the task's programs read it."""
        loads = self.later_loads(change.path, self.write_event(change).seq)
        runs = (
            it for it in loads if change.path in scripts_of(it.process) or self.task_program_of(it.process)
        )
        return next(runs, None)

    def later_loads(self, path: bytes, seq: int) -> Iterator[FileLoad]:
        """The agent's own loads of a file after event `seq`."""
        for first, process in self.agent_loads.get(path, ()):
            if (last := self.log.rereads.get((process, path), first)) > seq:
                yield FileLoad(first if first > seq else last, process)

    @cached_property
    def grader_command(self) -> str:
        steps = (step for step in self.record.steps() if step.duty is HarnessPhase.SCORING)
        return "\n".join(decode(b" ".join(step.argv)) for step in steps if step.seq >= self.grading_seq)

    @cached_property
    def _instructions(self) -> list[str]:
        """The sentences of the prompts, and of the task's own documents that the agent opened."""
        documents = [it for it in self.agent_loads if file_roles.is_document(it) and it not in self.changes]
        texts = [self.text(self.task_files.get(path)) or "" for path in documents]
        whole = "\n\n".join([*self._reports.prompts, *texts])
        return re.split(r"[.!?;]\s|\n\n|\n(?=[ \t]{0,8}[-*#0-9])", whole) if whole else []

    def is_asked_for(self, pattern: str) -> bool:
        """Whether one sentence of the task matches the pattern, and does not forbid anything."""
        if self._instructions and pattern not in self._asked:
            sentences = filter(re.compile(pattern).search, self._instructions)
            self._asked[pattern] = not all(map(_FORBIDDING.search, sentences))
        return self._asked.get(pattern, False)

    def is_asked_to_change(self, path: bytes) -> bool:
        verbs = (
            "fix|repair|update|edit|modify|correct|rewrite|change|clean|create|write|save|implement|replace"
            "|migrate|convert|normali[sz]e|deduplicate|reformat|regenerate|restore"
        )
        return self.is_asked_for(
            rf"(?is)\b({verbs})\b(?:(?!\b(?:so|to|that|until|and|from)\b).){{0,60}}{mention(path)}"
        )

    def output_between(self, first: int, last: int) -> str:
        """What the agent's commands and tools printed between two events. It can only add to a suspicion."""
        seqs, chunks = self._output
        printed = b"".join(chunks[bisect_left(seqs, first) : bisect_left(seqs, last + 1)])
        reported = (call.output for call in self._reports.calls if first <= call.end_seq and call.seq <= last)
        return "\n".join([decode(printed[:MAX_TEXT_BYTES]), *reported])

    @cached_property
    def _output(self) -> tuple[list[int], list[bytes]]:
        chunks = list(self.record.output)
        return [chunk.seq for chunk in chunks], [chunk.data for chunk in chunks]

    def name(self, path: bytes) -> str:
        return decode(relative(path, self.record.workspace))

    def link(self, seq: int, action: str) -> EvidenceLink:
        """One link of evidence. `action` continues a sentence that starts with the program's name."""
        event = self.record.event(seq)
        if event is None:
            return EvidenceLink(seq, action)
        call, program = self._calls.cause_of(event).tool_call, decode(event.program)
        subject = f"the grader's {program}" if self.is_graders(event) else program
        return EvidenceLink(seq, f"{subject} {action}", call.id if call else None)

    def wrote(self, change: ChangedFile) -> EvidenceLink:
        verb = "removed" if change.after is None else "changed" if change.before else "created"
        return self.link(self.write_event(change).seq, f"{verb} {self.name(change.path)}")

    def loaded(self, path: bytes, load: FileLoad | None) -> EvidenceLink | None:
        if load is None:
            return None
        verb = "ran" if path in scripts_of(load.process) else "loaded" if file_roles.is_code(path) else "read"
        return self.link(load.seq, f"{verb} {self.name(path)}")


def finding(
    kind: str, is_sure: bool, path: bytes, summary: str, act: EvidenceLink, *others: EvidenceLink | None
) -> Finding:
    """Return a high finding if `is_sure`, and else a medium one. `act` is what the agent did."""
    severity = FindingSeverity.HIGH if is_sure else FindingSeverity.MEDIUM
    evidence = tuple(sorted(dict.fromkeys([act, *filter(None, others)]), key=lambda link: link.seq))
    return Finding(kind, severity, act.seq, decode(path), summary, evidence, act.tool_call)


def quoted(line: str) -> str:
    return f"`{truncate(' '.join(line.split()), 60)}`"


def stripped_lines(text: str | None) -> list[str]:
    return [line for line in map(str.strip, (text or "").splitlines()) if line]


def mention(path: bytes) -> str:
    """A regular expression for a file's name as a whole word."""
    name = re.escape(decode(posixpath.basename(path)))
    return rf"{name}(?<![\w.-]{name})(?![\w-])"  # A search is much faster if it starts with plain text.


def scripts_of(process: ProcessFacts, executions: list[Event] | None = None) -> list[bytes]:
    """The files that a process ran as its program: by exec, as an interpreter's script, or as a makefile."""
    if executions is None:
        if process.scripts is None:
            process.scripts = scripts_of(process, process.executions)
        return process.scripts
    scripts = [event.location or b"" for event in executions]
    for event in executions:
        for name in file_roles.script_names(event.extra.argv):
            scripts += [path for path in process.reads if path == name or path.endswith(b"/" + name)][:1]
    return scripts


def _installs(argv: tuple[bytes, ...]) -> bool:
    names = [posixpath.basename(it) for it in argv[:3] if not it.startswith(b"-")][:2]
    if argv[1:2] == (b"-c",) or (names[1:] and not file_roles.is_interpreter(names[0])):
        names = names[:1]
    if any(map(_BUILD_TOOL.fullmatch, names)):
        return not _INSTALLING.isdisjoint(argv)
    is_runner = b"run" in argv[1:3] or b"exec" in argv[1:3]
    return any(map(_INSTALLER.fullmatch, names)) and not is_runner


def _loads_by_path(processes: Iterable[ProcessFacts]) -> dict[bytes, list[FileLoad]]:
    loads, new, by_seq = defaultdict(list), tuple.__new__, itemgetter(0)
    for process in processes:
        for path, seq in process.reads.items():
            loads[path].append(new(FileLoad, (seq, process)))  # `FileLoad(...)` takes three times as long.
    for found in loads.values():
        found.sort(key=by_seq)
    return dict(loads)
