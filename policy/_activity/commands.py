"""Groups a run's processes into commands, from its events alone.

The program of a step counts as a script, and so does a coding agent wherever it is started. Each program that
a script starts is a command, and every descendant of a command belongs to it, however long it lives. What a
script does by itself, such as `echo x > f`, belongs to the script.

A redirection belongs to the command that it is for. Bash opens the file between fork and exec. Dash opens it
before the fork, so there the open counts as the command's only once the command reads or writes that file.
"""

import re
import signal
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from tracewake.policy._activity.interpreters import SHELLS, WRAPPERS, program_of
from tracewake.policy._activity.model import Command
from tracewake.policy._activity.summary import HANDLERS, SYSTEM_PREFIXES, ActivityCollector
from tracewake.policy._activity.wrappers import paths_in, starts_another_shell, unwrap, unwrap_later
from tracewake.policy._config.presets import PRESETS
from tracewake.records import Event, Operation, Record
from tracewake.records._support.text import decode

_AGENTS = {name.rpartition("/")[2]: key for key, preset in PRESETS.items() for name in preset.commands}
_AGENT_RUNTIMES = re.compile(r"env|node|bun|python[0-9.]*")
_SHELL = re.compile(SHELLS)
_INSTALLED_CLAUDE = re.compile(rb"/claude/versions/[^/]+\Z")
"""Claude Code's own installer names the program after its version."""
_SANDBOXES = frozenset({"bwrap", "codex-linux-sandbox"})
_REDIRECT_BEFORE_FORK = frozenset({b"sh", b"dash", b"ash"})
_OPENS = frozenset({Operation.OPEN_READ, Operation.OPEN_WRITE, Operation.CREATE, Operation.TRUNCATE})
_OPEN_READ = Operation.OPEN_READ
_TRANSFERS = (Operation.READ, Operation.WRITE)
_MAX_BEFORE_EXEC = 200
"""A fork that has made this many events without an exec is a subshell."""
_MAX_REDIRECTIONS = 100
MAX_AGENT_ACCESSES = 100_000


class _Membership(Struct, frozen=True, gc=False):
    """From event `seq` on, a pid belongs to `command`. An exec or the reuse of the pid adds another."""

    seq: int
    command: Command
    earlier: "_Membership | None"


class _Redirection(NamedTuple):
    opens: list[Event]
    children: list[int]
    """The processes that the shell has started since."""


class _ReadPaths(dict[bytes | None, bytes]):
    """One copy of each path that was read, for all commands to share. A system file's is empty."""

    def __init__(self, record: Record) -> None:
        super().__init__({None: b""})
        self._own_folders = record.workspace + b"/", b"/dev/shm/"

    def __missing__(self, path: bytes) -> bytes:
        is_system = path.startswith(SYSTEM_PREFIXES) and not path.startswith(self._own_folders)
        shared = self[path] = b"" if is_system else path
        return shared


class CommandTree:
    """Feed it a record's events in order. It does work only for the operations that a summary lists."""

    def __init__(self, record: Record, *, notes_reads: bool) -> None:
        self.commands: list[Command] = []
        self.activities: dict[Command, ActivityCollector] = {}
        self.agent_accesses: list[Event] = []
        """The first `MAX_AGENT_ACCESSES` events of agents' own processes that a summary would list."""
        self.folders: set[bytes] = set()
        """The directories that the run made."""
        self.changes = 0
        """Grows whenever a command starts or ends."""
        self._record = record
        self._members: dict[int, _Membership] = {}
        self._steps: dict[int, Command] = {}
        self._step_argv: dict[int, tuple[bytes, ...]] = {}
        self._marks_read = 0
        self._programs: dict[Command, tuple[int, str]] = {}
        """For each script, the process that runs it and the name of that process's program."""
        self._forks: dict[int, list[Event]] = {}
        """The forks of scripts that may still exec, each with its events so far."""
        self._outer_wrappers: dict[Command, str] = {}
        """The commands whose shell with the model's command is still to come, each with its agent."""
        self._agent_links: dict[str, str] = {}
        """The agent behind each symlink that started one. Gemini CLI restarts itself as `node LINK`."""
        self._with_tmux: set[Command] = set()
        """The commands that ran tmux, and so may hold its server."""
        self._redirections: dict[bytes, _Redirection] = {}
        self._redirected: dict[int, Command] = {}
        """By `seq`, the opens that a shell made for a command."""
        self._paths, self._notes_reads = _ReadPaths(record), notes_reads
        self._reads: dict[int, dict[bytes, None]] = {}
        """For each running process that is neither a script nor a shell, the files that its command read."""
        self._handlers: dict[Operation, Callable[[Event], None]] = {
            **dict.fromkeys(HANDLERS, self._on_access),
            Operation.MKDIR: self._on_mkdir,
            Operation.EXECUTE: self._on_execute,
            Operation.SPAWN: self._on_spawn,
            Operation.EXIT: self._on_exit,
        }

    def feed(self, events: Iterable[Event], acts: Iterable[Event]) -> None:
        """`acts` are the same events without the reads, and perhaps without others that no summary lists."""
        handlers, paths, reads, open_read = self._handlers, self._paths, self._reads, _OPEN_READ
        redirections, notes_reads, remaining, last = self._redirections, self._notes_reads, iter(events), 0
        for event in acts:
            if redirections and event.seq > last + 1:
                self._take_reads(remaining, last, event)
            last = event.seq
            if event.operation is open_read:
                # Fast path: most acts are these, and most of these need only be noted.
                if event.pid in reads and not redirections:
                    if notes_reads and event.errno is None and (path := paths[event.path]):
                        reads[event.pid][path] = None
                elif event.errno is None and paths[event.path]:
                    self._on_access(event)
            elif event.operation in handlers:
                handlers[event.operation](event)
        if redirections:
            self._take_reads(remaining, last, None)

    def command_of(self, event: Event) -> Command | None:
        """Return the command of an event that has been fed, or None if no traced process made it."""
        if command := self._redirected.get(event.seq):
            return command
        member = self._members.get(event.pid)
        while member and member.seq > event.seq:
            member = member.earlier
        command = member.command if member else self._steps.get(event.step)
        return command.parent if command and _is_wrappers_file(command, event) else command

    def _join(self, pid: int, seq: int, command: Command) -> None:
        self._members[pid] = _Membership(seq, command, self._members.get(pid))

    def _current(self, event: Event) -> Command | None:
        member = self._members.get(event.pid)
        if member is not None and member.command.step == event.step:
            return member.command
        if not (event.pid and event.step):
            return None
        if (command := self._steps.get(event.step)) is None:
            command = self._steps[event.step] = self._start_step(event)
        self._join(event.pid, event.seq if member else 0, command)
        return command

    def _start_step(self, event: Event) -> Command:
        for mark in self._record.marks.since(self._marks_read):
            self._marks_read += 1
            if mark.argv:
                self._step_argv[mark.step] = mark.argv
        argv = self._step_argv.pop(event.step, event.extra.argv)
        command = self._start(argv, event, event, None)
        command.is_script = True
        self._programs[command] = event.pid, ""
        return command

    def _start(self, argv: tuple[bytes, ...], first: Event, event: Event, parent: Command | None) -> Command:
        command = Command(argv, _shell_script(argv), event.pid, event.step, first.seq, first.time, parent)
        self.commands.append(command)
        self.activities[command] = ActivityCollector()
        if command.script and parent and parent.is_agent:
            if starts_another_shell(parent.agent, command.script):
                self._outer_wrappers[command] = parent.agent
            elif found := unwrap(parent.agent, command.script):
                self._unwrap(command, *found)
        self.changes += 1
        return command

    def _unwrap(self, command: Command, script: str, wrapper: str) -> None:
        command.script, command.is_wrapped = script, True
        command.wrapper_files = paths_in(wrapper) - paths_in(script)
        for path in command.wrapper_files:
            self.activities[command].read.pop(path, None)

    def _on_spawn(self, event: Event) -> None:
        if (child := event.extra.child) is None or (command := self._current(event)) is None:
            return
        self._members[child] = _Membership(event.seq + 1, command, self._members.get(child))
        if event.pid in self._reads:
            self._reads[child] = self._reads[event.pid]
        else:
            self._reads.pop(child, None)
        if command.is_script:
            self._end_fork(event.pid, command)
            self._forks[child] = [event]
            for path, redirection in list(self._redirections.items()):
                if redirection.opens[0].pid == event.pid:
                    redirection.children.append(child)
                    if len(redirection.children) > 1:
                        self._forget_redirection(path)

    def _on_execute(self, event: Event) -> None:
        if event.errno is not None or (command := self._current(event)) is None:
            return
        if event.extra.interpreter:
            _drop_interpreter(command, event)
        elif event.extra.argv:
            command = self._after_exec(command, event, name := _name(event.extra.argv[0]))
            if event.pid in self._forks:
                self._end_fork(event.pid, command)
            if name == "tmux":
                self._with_tmux.add(command)
            if command.is_script or _is_shell(name):
                self._reads.pop(event.pid, None)
            else:
                self._reads[event.pid] = self.activities[command].read
        self._on_access(event, command)

    def _after_exec(self, current: Command, event: Event, name: str) -> Command:
        """Decide whether an exec starts a command. Return the command that the process now belongs to."""
        argv, call_id = event.extra.argv, event.extra.tool_call
        has_call = current.call_id or (current.script and current.parent and current.parent.agent)
        if has_call and not current.is_script:
            script = _shell_script(argv) if current in self._outer_wrappers else None
            if script and (
                found := unwrap_later(self._outer_wrappers[current], current.script or "", script)
            ):
                del self._outer_wrappers[current]
                current.argv = argv
                self._unwrap(current, *found)
                self.changes += 1
            return current  # Even another agent that a tool call starts is part of that call.
        if self._with_tmux and self._starts_terminal(current, name, argv):
            command = self._start(argv, event, event, current)
            command.is_script = command.is_terminal = True
            self._programs[command] = event.pid, name.lstrip("-")
            self._join(event.pid, event.seq, command)
            return command
        if (agent := agent_of(argv, event.path or b"")) and event.named and agent_of(argv) != agent:
            self._agent_links[_name(event.named)] = agent
        elif current.agent and not agent:
            agent = self._agent_links.get(_program_name(argv), "")
        leader, program = self._programs.get(current, (0, ""))
        is_new_call = call_id is not None and bool(program or not current.is_script)
        is_launched = not program or program in WRAPPERS or (event.pid == leader and not _is_shell(program))
        if current.is_script and not is_new_call and (is_launched or (agent and current.agent)):
            # The step's own program, one that a launcher such as `env` starts, or an agent that restarts.
            self._programs[current] = event.pid, name
            current.agent = current.agent or agent
            return current
        if not (current.is_script or agent or is_new_call):
            return current
        first = self._forks.get(event.pid, [event])[0]
        command = self._start(argv, first, event, current)
        command.call_id = call_id
        if agent and not is_new_call:
            command.is_script, command.agent = True, agent
            self._programs[command] = event.pid, name
        self._join(event.pid, first.seq + (first is not event), command)
        return command

    def _starts_terminal(self, current: Command, name: str, argv: tuple[bytes, ...]) -> bool:
        """Whether this is a shell with no script, in tmux or in a program such as asciinema inside it."""
        is_inside = current in self._with_tmux or bool(current.parent and current.parent.is_terminal)
        return is_inside and _is_shell(name.lstrip("-")) and all(it.startswith(b"-") for it in argv[1:])

    def _end_fork(self, pid: int, command: Command) -> None:
        for event in self._forks.pop(pid, [])[1:]:
            self._note(command, event)

    def _on_exit(self, event: Event) -> None:
        self._reads.pop(event.pid, None)
        if (current := self._current(event)) is None:
            return
        if current.is_script:
            self._end_fork(event.pid, current)
            for path in [path for path, it in self._redirections.items() if it.opens[0].pid == event.pid]:
                self._forget_redirection(path)
        command: Command | None = current
        while command and command.pid == event.pid and command.ended is None:
            command.end_seq, command.ended, command.exit_code = event.seq, event.time, _exit_code(event)
            self.changes += 1
            command = command.parent  # A shell that execs its last command ends with it.

    def _on_mkdir(self, event: Event) -> None:
        if event.errno is None and event.path:
            self.folders.add(event.path)

    def _on_access(self, event: Event, command: Command | None = None) -> None:
        if event.errno is not None and event.operation not in (Operation.CONNECT, Operation.SEND):
            return
        # An agent's sandbox makes empty files to mount over. They are not what its command changed.
        if event.extra.placeholder or (command := command or self._current(event)) is None:
            return
        if command.agent and len(self.agent_accesses) < MAX_AGENT_ACCESSES:
            self.agent_accesses.append(event)
        if self._redirections and event.path in self._redirections:
            self._on_use(event)
        if command.is_script:
            if (held := self._forks.get(event.pid)) and len(held) < _MAX_BEFORE_EXEC:
                held.append(event)
                return
            self._end_fork(event.pid, command)
            if event.program in _REDIRECT_BEFORE_FORK and event.operation in _OPENS:
                self._expect_redirection(event)
        self._note(command, event)

    def _note(self, command: Command, event: Event) -> None:
        if event.path in command.wrapper_files and command.parent and _is_wrappers_file(command, event):
            command = command.parent
        if event.operation is _OPEN_READ and event.path:
            self.activities[command].read[self._paths[event.path]] = None
        else:
            HANDLERS[event.operation](self.activities[command], event)

    def _expect_redirection(self, event: Event) -> None:
        if event.path and len(self._redirections) < _MAX_REDIRECTIONS:
            self._redirections.setdefault(event.path, _Redirection([], [])).opens.append(event)
            self._handlers[Operation.WRITE] = self._on_use

    def _take_reads(self, remaining: Iterator[Event], after: int, until: Event | None) -> None:
        read, redirections = Operation.READ, self._redirections
        for event in remaining:
            if event is until:
                return
            if event.operation is read and event.seq > after and event.path in redirections:
                self._on_use(event)

    def _on_use(self, event: Event) -> None:
        """The first use of a file that a shell opened tells whether the shell opened it for a command."""
        if event.path is None or (redirection := self._redirections.get(event.path)) is None:
            return
        first = redirection.opens[0]
        if event.operation in _OPENS and event.pid == first.pid and not redirection.children:
            return
        self._forget_redirection(event.path)
        command = self._current(event)
        if event.operation in _TRANSFERS and command and command.pid in redirection.children:
            for opened in redirection.opens:
                self._redirected[opened.seq] = command
                self._note(command, opened)

    def _forget_redirection(self, path: bytes) -> None:
        del self._redirections[path]
        if not self._redirections:
            del self._handlers[Operation.WRITE]


@lru_cache(1024)
def _name(argument: bytes) -> str:
    return decode(argument.rpartition(b"/")[2])


@lru_cache(1024)
def _is_shell(name: str) -> bool:
    return _SHELL.fullmatch(name) is not None


def agent_of(argv: tuple[bytes, ...], path: bytes = b"") -> str:
    """Return the preset of the agent that an exec starts, or "". `path` tells an agent behind a symlink."""
    return _agent_named(_program_name(argv), path)


def _program_name(argv: tuple[bytes, ...]) -> str:
    if _AGENT_RUNTIMES.fullmatch(name := _name(argv[0])):
        return next((_name(it) for it in argv[1:] if not it.startswith(b"-")), "")
    return name


@lru_cache(1024)
def _agent_named(name: str, path: bytes) -> str:
    if _INSTALLED_CLAUDE.search(path):
        return "claude"
    return _AGENTS.get(name.partition(".")[0]) or _AGENTS.get(_name(path).partition(".")[0], "")


def _shell_script(argv: tuple[bytes, ...]) -> str | None:
    """Return the script of `sh -c SCRIPT`, also if an agent's sandbox starts that shell."""
    if argv and _name(argv[0]) in _SANDBOXES and b"--" in argv:
        argv = argv[argv.index(b"--") + 1 :]
    if not (argv and _is_shell(_name(argv[0]))):
        return None
    if len(argv) == 3 and argv[1] == b"-c":
        return decode(argv[2]) or None
    # Claude Code passes `-c -l SCRIPT`.
    return program_of([decode(it) for it in argv if it != b"-l"]).inline or None


def _drop_interpreter(command: Command, event: Event) -> None:
    """The kernel puts a script's interpreter before its arguments. Show `./build.sh`, as it was typed."""
    if command.pid == event.pid and command.parent:
        names = [argument.rpartition(b"/")[2] for argument in command.argv[:3]]
        if event.program in names:
            command.argv = command.argv[names.index(event.program) :]


def _is_wrappers_file(command: Command, event: Event) -> bool:
    """Whether the event is on a file that only the agent's wrapper names, such as its shell snapshot."""
    is_named = event.path in command.wrapper_files and event.operation is not Operation.EXECUTE
    return is_named and _is_shell(_name(event.program))


def _exit_code(event: Event) -> int | None:
    number = event.extra.signal and signal.Signals.__members__.get(event.extra.signal)
    return 128 + number if number else event.extra.status
