"""Tells which tool call and which command caused each event of a live or saved record."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from tracewake.policy._activity.built_in import BuiltInMatcher, is_built_in
from tracewake.policy._activity.commands import MAX_AGENT_ACCESSES, CommandTree
from tracewake.policy._activity.matching import CallTimeline, match_commands
from tracewake.policy._activity.model import Command, EventCause, ToolCall, UserPrompt
from tracewake.policy._activity.reported import ReportedCalls
from tracewake.policy._activity.summary import HANDLERS, ActivityCollector, RunActivity, SummaryContext
from tracewake.policy._activity.typed import TypedCalls
from tracewake.records import Event, Operation, Record, TracewakeError
from tracewake.records._support.text import printable


class CallIndex:
    """A pure function of the record: feeding it in pieces gives the same result as feeding it at once.

    `feed` is optional. `cause_of` and `catch_up` read the events that are missing from the record. While the
    record grows, an answer can change, because an agent may report a call after its events. Thread-safe.
    """

    def __init__(self, record: Record, *, summaries: bool = True) -> None:
        """Without `summaries` it tells only causes, which takes half the time."""
        self.has_summaries = summaries
        self.reported = ReportedCalls(record)
        self.revision = 0
        """Grows whenever a call begins or ends. Answers from before that may be out of date."""
        self._record = record
        self._lock = threading.RLock()
        self._fed = 0
        self._tree = CommandTree(record, notes_reads=summaries)
        self._built_in = BuiltInMatcher(record)
        self._timeline = CallTimeline((), ())
        self._typed = TypedCalls()
        self._harness_steps: set[int] = set()
        self._matched = (0, 0)
        """The `revision`, and the tree's count of changes, when commands were last matched to calls."""
        self._own_events: dict[ToolCall, tuple[object, ActivityCollector | None, bool]] = {}
        """For each call: when it was last read, its events in the agent's process, and if any is inferred."""
        self._context: tuple[int, SummaryContext] | None = None
        """With the length that the first inventory had."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        """In the order in which they began."""
        with self._lock:
            self._match()
            return list(self.reported.calls)

    @property
    def commands(self) -> list[Command]:
        """In the order in which they were executed. It includes the scripts and agents that started them."""
        with self._lock:
            self._match()
            return list(self._tree.commands)

    @property
    def prompts(self) -> list[UserPrompt]:
        """Those that the agent reported, or else those of the harness."""
        with self._lock:
            return list(self.reported.prompts or self.reported.instructions)

    def feed(self, batch: Sequence[Event], acts: Sequence[Event] | None = None) -> None:
        """Take the next events, and any calls that were reported since. Events seen before are skipped.

        `acts` is what `ProcessLog.feed` returned for them. It only saves going through them all again.
        """
        with self._lock:
            if self.reported.refresh():
                self._timeline = CallTimeline(self.reported.calls, self.reported.prompts)
                self.revision += 1
            if batch and (last := batch[-1].seq) > self._fed:
                if batch[0].seq <= self._fed or acts is None:
                    batch = batch[max(self._fed + 1 - batch[0].seq, 0) :]
                    acts = [it for it in batch if it.operation is not Operation.READ]
                self._tree.feed(batch, acts)
                self._fed = last

    def catch_up(self) -> "CallIndex":
        """Feed it whatever the record holds by now, and return it."""
        self.feed(())
        for batch in self._record.events.batches(self._fed):
            self.feed(batch)
        return self

    def cause_of(self, event: Event) -> EventCause:
        if event.seq > self._fed:
            self.catch_up()
        with self._lock:
            self._match()
            if (command := self._tree.command_of(event)) is None:
                return EventCause()
            if command.is_terminal and (call := self._typed.at(event.seq)):
                return EventCause(call, None, True)  # A built-in of the shell, as in `echo x > f`.
            if command.tool_call:
                return EventCause(command.tool_call, command, command.inferred)
            running = self._open_for(event, command)
            return (running and self._built_in.cause(event, command, running)) or EventCause(None, command)

    def find(self, name: str) -> ToolCall | Command:
        """Return the tool call or the command with this id. Of calls that share one, `ID#2` is the second."""
        self.catch_up()
        sources: list[ToolCall | Command] = [*self.tool_calls, *self.commands]
        shared, _, number = name.rpartition("#")
        if same := [it for it in sources if it.id == name]:
            if len(same) == 1:
                return same[0]
            problem = f"{len(same):,} tool calls have the id {name}; add #1 to #{len(same)} to choose one"
            raise TracewakeError(printable(problem))
        numbered = {str(n): it for n, it in enumerate((it for it in sources if it.id == shared), 1)}
        if number in numbered:
            return numbered[number]
        known = ", ".join(it.id for it in sources[:5]) + ", …" * (len(sources) > 5)
        advice = f"it has {known or 'none'} (see: tracewake review RECORD --calls)"
        raise TracewakeError(
            printable(f"the record has no tool call or command with the id {name}; {advice}")
        )

    def name_of(self, source: ToolCall | Command) -> str:
        """Return the name by which `find` finds it."""
        same: list[ToolCall | Command] = [it for it in self.tool_calls if it.id == source.id]
        return f"{source.id}#{same.index(source) + 1}" if len(same) > 1 and source in same else source.id

    def selector(self, source: ToolCall | Command | str) -> Callable[[Event], bool]:
        """Return a test for the events of a tool call or a command, which may be given by its id."""
        found = self.find(source) if isinstance(source, str) else source
        # A command has no such bound: dash opens the files of a redirection before it starts the command.
        first = found.first_seq if isinstance(found, ToolCall) else 0
        return lambda event: event.seq >= first and found in self.cause_of(event)[:2]

    def built_in_call(self, event: Event) -> ToolCall | None:
        """Return the call of a built-in tool that an event which has been fed may belong to.

        It tells apart the calls that share one process, and is much cheaper than `cause_of` while feeding.
        """
        with self._lock:
            is_open = self._timeline.open_at(event.seq)
            command = self._tree.command_of(event) if is_open else None
            if command and (running := self._open_for(event, command)):
                cause = self._built_in.cause(event, command, running)
                is_own_step = any(event.step in call.steps for call in running)
                return cause.tool_call if cause and not is_own_step else None
            return None

    def summary_of(self, cause: ToolCall | Command) -> RunActivity:
        """Return what a call or a command has read, changed, run and contacted so far."""
        assert self.has_summaries
        with self._lock:
            self._match()
            if isinstance(cause, Command):
                return self._summary([self._tree.activities[cause]])
            parts, own = [self._tree.activities[it] for it in cause.commands], self._own(cause)
            return self._summary([*parts, own] if own else parts)

    def summarize(self) -> tuple[ToolCall, ...]:
        """Bring the `summary` of every call up to date, and return the calls."""
        calls = self.tool_calls
        for call in calls if self.has_summaries else ():
            call.summary = self.summary_of(call)
        return tuple(calls)

    def _open_for(self, event: Event, command: Command) -> tuple[ToolCall, ...]:
        """A trajectory's last call has no end, and must not take in the steps that the harness ran later."""
        is_harness = command.step in self._harness_steps and not command.parent
        return () if is_harness and event.seq <= command.end_seq else self._timeline.open_at(event.seq)

    def _match(self) -> None:
        state = self.revision, self._tree.changes
        if state == self._matched or not self.reported.calls:
            return
        self._matched, calls = state, self.reported.calls
        self._harness_steps = {mark.step for mark in self._record.steps() if mark.duty}
        self._typed = match_commands(self._tree.commands, calls, self._timeline, self._harness_steps)
        for call in calls:
            call.inferred |= call in self._own_events and self._own_events[call][2]
            outermost = [it for it in call.commands if not (it.parent and it.parent.tool_call is call)]
            if outermost and (call.is_shell or call.steps) and outermost[-1].exit_code is not None:
                call.exit_code = outermost[-1].exit_code

    def _own(self, call: ToolCall) -> ActivityCollector | None:
        """Collect what a built-in tool did inside the agent's process."""
        end = min(self._timeline.ends[call], self._fed + 1)
        state = self.revision, end
        if (known := self._own_events.get(call)) is None or known[0] != state:
            activity, inferred = None, False
            is_in_agent = (call.is_shell or is_built_in(call)) and not (call.steps and call.commands)
            for event in self._events_during(call, end) if is_in_agent else ():
                if event.operation in HANDLERS and (cause := self.cause_of(event))[:2] == (call, None):
                    HANDLERS[event.operation](activity := activity or ActivityCollector(), event)
                    inferred |= cause.inferred
            known = self._own_events[call] = state, activity, inferred
        call.inferred |= known[2]
        return known[1]

    def _events_during(self, call: ToolCall, end: int) -> Iterable[Event]:
        """An agent's own events are at hand. Those of an MCP server or another script are read again."""
        if call in self._typed.steps:
            start, stop = self._typed.span(call)
            return filter(None, map(self._record.event, range(start, min(stop, self._fed + 1))))
        kept, seq = self._tree.agent_accesses, attrgetter("seq")
        is_complete = len(kept) < MAX_AGENT_ACCESSES or end <= kept[-1].seq
        if call.is_shell or (kept and is_complete and "mcp" not in call.tool.lower()):
            return kept[bisect_left(kept, call.seq, key=seq) : bisect_left(kept, end, key=seq)]
        return filter(None, map(self._record.event, range(call.seq, min(end, len(self._record.events) + 1))))

    def _summary(self, parts: Sequence[ActivityCollector]) -> RunActivity:
        whole = parts[0] if len(parts) == 1 else ActivityCollector()
        for part in parts if len(parts) > 1 else ():
            whole.extend(part)
        inventory = self._record.first_inventory
        if self._context is None or self._context[0] != len(inventory):
            first = {file.path: file for file in inventory}
            self._context = len(inventory), SummaryContext(self._record, first)
        return whole.summary_in(self._context[1], self._tree.folders)
