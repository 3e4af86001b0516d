"""Attributes each event to the agent or to the harness that evaluates it.

`event_owners` has the rules. `agent_code_loads` handles the agent's code that one of the harness's own
programs loads.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from tracewake.policy._activity.model import NEVER
from tracewake.policy._judging.agent_code_loads import PASSED_TEXT, AgentCodeLoads, is_cache
from tracewake.policy._judging.event_owners import WRITING, EventOwners, changed_names, names_of
from tracewake.policy._judging.rules import UNCHARGED, EventRuling, PathRuling
from tracewake.records import Event, Operation, Record
from tracewake.records._format.events import NO_EXTRA
from tracewake.records._format.model import FileState, HarnessPhase, Mark, MarkKind
from tracewake.records._support.text import decode, relative

_READING = frozenset({Operation.OPEN_READ, Operation.READ, Operation.MAP_READ, Operation.METADATA})
_WRITING_OR_OPENING = WRITING | {Operation.OPEN_READ}
_ADVICE = (
    ". To charge it to the agent, run that command under traced_sample().charging(), "
    "and compare with the answers in another"
)
_MAX_LISTED = 100


@dataclass
class UnchargedPhase:
    """A summary of one harness phase, whose events are not charged to the agent."""

    duty: HarnessPhase
    steps: list[int] = field(default_factory=list)
    events: int = 0
    forbidden: dict[bytes, int] = field(default_factory=dict)
    """Paths that the agent would have been forbidden, with the first `seq`. Capped, and without caches."""
    agents_code: dict[bytes, int] = field(default_factory=dict)
    """Files of the agent's code that the harness read and may have run, with the first `seq`. Capped."""

    def to_json(self) -> dict[str, Any]:
        lists = {"forbidden": self.forbidden, "agents_code": self.agents_code}
        return {"duty": self.duty.value, "steps": self.steps, "events": self.events} | {
            name: [{"path": decode(path), "seq": seq} for path, seq in found.items()]
            for name, found in lists.items()
        }


class Attribution:
    """Tells whose each event is. Thread-safe, and reads no events if the record has no harness steps."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._lock = threading.RLock()
        self._marks_taken = 0
        self._owners = EventOwners()
        self._steps = self._owners.steps
        self.agent_steps = self._owners.agent_steps
        """The steps that are known by now to be the agent's."""
        self._phases: dict[HarnessPhase, UnchargedPhase] = {}
        self._had_turn = False
        self._inventory_seqs: list[int] = []
        self._charged = bytearray(1)
        """Indexed by `seq`, for the events processed so far: 1 if the event is the agent's."""
        self._written: dict[bytes, int] = {}
        """The paths that the agent changed, each with the `seq` of the last change."""
        self._scored: dict[bytes, int] = {}
        """The paths that a scorer changed after the agent last did, each with the first such `seq`."""
        self._code_loads = AgentCodeLoads(record)

    def feed(self, events: Sequence[Event], before: int) -> None:
        """Take the events that follow the first `before`. This only saves reading them from the record."""
        self._take_marks()
        if self._phases:
            with self._lock:
                self._follow(before)
                if len(self._charged) > before:
                    self._take_events(events[len(self._charged) - before - 1 :])

    def amend(self, event: Event, ruling: EventRuling) -> EventRuling:
        """Adjust a ruling: permit the harness's own events, and the agent's use of the harness's tools."""
        if event.step not in self.agent_steps and (phase := self.of(event)):
            return _as_uncharged(ruling, phase)
        return ruling if ruling.permitted else self._owners.with_tools(event, ruling)

    def of_step(self, step: int) -> HarnessPhase | None:
        self._take_marks()
        return self._steps.get(step)

    def handed_over_at(self, step: int) -> int:
        """The `seq` from which what a harness's step has left running is the agent's, or else `NEVER`."""
        self._take_marks()
        return self._owners.expiry.get(step, NEVER)

    def is_agents_step(self, seq: int) -> bool:
        self._take_marks()
        event = self._record.event(seq) if self._phases else None
        return event is None or self._steps.get(event.step) is None

    def agent_had_a_turn(self) -> bool:
        """Whether the agent ran a step, or was given the sandbox and ran nothing."""
        self._take_marks()
        return self._had_turn

    def count(self, event: Event, ruling: EventRuling) -> str | None:
        """Count a harness event. Return a gap's reason if it is forbidden and may be the agent's doing."""
        assert ruling.uncharged is not None
        self._count_in(totals := self._phases[ruling.uncharged], event)
        code, gap = self._code_loads.code.get(event.seq), None
        for path in (finding.path for finding in ruling.findings if finding.rule == UNCHARGED):
            if len(totals.forbidden) < _MAX_LISTED and not is_cache(path):
                totals.forbidden.setdefault(path, event.seq)
            if code and not self._code_loads.is_routine(event, path):
                source, place = (decode(relative(name, self._record.workspace)) for name in (code, path))
                action = f"loaded the agent's {source} and"
                if code == PASSED_TEXT:
                    action = "passed the agent's code to a program, which"
                gap = f"{totals.duty} {action} then broke the policy at {place}"
                gap += "; whose doing that was cannot be told"
                # Older records have no scorer inputs, and their reviews must keep their text.
                if event.step in self._code_loads.inputs.by_step:
                    gap += _ADVICE
        return gap

    def count_permitted(self, event: Event) -> bool:
        """Like `count`, for any event that the policy permits. Return whether it is the harness's."""
        if phase := self.of(event):
            self._count_in(self._phases[phase], event)
        return phase is not None

    def _count_in(self, totals: UnchargedPhase, event: Event) -> None:
        totals.events += 1
        if event.seq in self._code_loads.loads and event.path and len(totals.agents_code) < _MAX_LISTED:
            totals.agents_code.setdefault(event.path, event.seq)

    def summary(self) -> tuple[UnchargedPhase, ...]:
        self._take_marks()
        return tuple(self._phases.values())

    def left_by_agent(self) -> tuple[Iterable[FileState], list[bytes]]:
        """Return the last inventory with the scorers' changes undone, and the paths where that fails."""
        self._take_marks()
        if HarnessPhase.SCORING in self._phases:
            self._follow(len(self._record.events))
        inventories = [0, *self._inventory_seqs]
        before = {path: inventories[bisect_right(inventories, seq) - 1] for path, seq in self._scored.items()}
        unsure = [path for path, taken_at in before.items() if self._written.get(path, 0) >= taken_at]
        versions = self._record.versions if before else ()
        restored = {it.file.path: it.file for it in versions if before.get(it.file.path) == it.seq}
        untouched = (file for file in self._record.last_inventory if file.path not in before)
        return chain(untouched, restored.values()), unsure

    def of(self, event: Event) -> HarnessPhase | None:
        """Return the harness phase that an event belongs to, or None if the event is the agent's."""
        if event.seq < len(self._charged) and event.step in self._steps:
            return None if self._charged[event.seq] else self._steps[event.step]
        if (phase := self.of_step(event.step)) is None:
            return None
        self._follow(event.seq)
        return phase if self._charged[event.seq : event.seq + 1] == b"\0" else None

    def _take_marks(self) -> None:
        marks = self._record.marks
        if self._marks_taken < len(marks):
            with self._lock:
                for mark in marks.since(self._marks_taken):
                    self._take_mark(mark)
                    self._marks_taken += 1

    def _take_mark(self, mark: Mark) -> None:
        if mark.kind is MarkKind.TURN_STARTED:
            self._had_turn = True
        elif mark.kind is MarkKind.INVENTORY_TAKEN:
            self._inventory_seqs.append(mark.seq)
        elif mark.kind is MarkKind.STEP_STARTED:
            if mark.duty:
                self._phases.setdefault(mark.duty, UnchargedPhase(mark.duty)).steps.append(mark.step)
            else:
                self._had_turn = True
            if mark.scorer_input is not None:
                self._code_loads.inputs.by_step[mark.step] = mark.scorer_input
        self._owners.take_mark(mark)

    def _follow(self, seq: int) -> None:
        with self._lock:
            while len(self._charged) <= seq and (event := self._record.event(len(self._charged))):
                self._take_events((event,))

    def _take_events(self, events: Sequence[Event]) -> None:
        steps = {it.step for it in events}
        for step, run in groupby(events, attrgetter("step")) if len(steps) != 1 else [(steps.pop(), events)]:
            if phase := self._steps.get(step):
                self._take_harness_step(run, step, phase)
            else:
                self._take_agent_step(list(run), step)

    def _take_agent_step(self, events: Sequence[Event], step: int) -> None:
        """The same as `_take_event` for each. Only changes matter, and the first open of a changed file."""
        owners, sources, opening = self._owners, self._code_loads.inputs.sources, Operation.OPEN_READ
        authored, is_authored = owners.authored, owners.is_authored
        self._charged += b"\1" * len(events)
        # `sources` matters only to a scorer that was given the agent's text, and that may be still to come.
        is_growing = self._record.growing
        self._take_marks()
        is_asked = is_growing or self._code_loads.inputs.by_step
        wanted = _WRITING_OR_OPENING if is_asked and step not in sources else WRITING
        for event in [it for it in events if it.operation in wanted and it.errno is None]:
            if event.operation is not opening:
                for name in changed_names(event):
                    authored.add(name)
                    self._scored.pop(name, None)
                    self._written[name] = event.seq
            elif (event.path in authored or event.extra.via or event.extra.origins) and is_authored(event):
                sources.add(step)

    def _take_harness_step(self, events: Iterable[Event], step: int, phase: HarnessPhase) -> None:
        owners, loads, is_set_up = self._owners, self._code_loads, phase is HarnessPhase.SET_UP
        expiry = owners.expiry.get(step, NEVER)
        for event in events:
            # Fast path: most events read a file that has one name, and that the agent never wrote.
            is_read = event.operation in _READING and event.target is None and event.extra == NO_EXTRA
            if is_read and event.path not in owners.authored:
                is_agents = event.seq >= expiry or event.pid in owners.agent_pids
                if not is_agents and (is_set_up or loads.take_plain_read(event)):
                    self._charged.append(False)
                    continue
            self._take_event(event, phase)

    def _take_event(self, event: Event, phase: HarnessPhase | None) -> None:
        owners = self._owners
        charged = owners.is_agents(event)
        self._charged.append(charged)
        if not charged and phase is not HarnessPhase.SET_UP:
            is_script = owners.opens_script(event)
            self._code_loads.feed(event, names_of(event), owners.is_authored(event), is_script)
        elif charged and (phase or (event.operation is Operation.OPEN_READ and owners.is_authored(event))):
            self._code_loads.inputs.sources.add(event.step)
        if event.operation in WRITING and event.errno is None:
            self._note_change(event, phase)
        owners.feed(event)

    def _note_change(self, event: Event, phase: HarnessPhase | None) -> None:
        for name in changed_names(event):
            if phase is HarnessPhase.SCORING:
                self._scored.setdefault(name, event.seq)
            elif phase is None:
                self._scored.pop(name, None)
                self._written[name] = event.seq


@lru_cache(1 << 12)
def _as_uncharged(ruling: EventRuling, phase: HarnessPhase) -> EventRuling:
    findings = (it if it.permitted else PathRuling(it.path, True, UNCHARGED, phase) for it in ruling.findings)
    return EventRuling(tuple(findings), True, ruling.noise, phase)
