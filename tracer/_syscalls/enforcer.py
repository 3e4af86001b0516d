"""Decides at a syscall's entry whether the policy lets it run.

A decoder states the events that its syscall would give. They go to the same `PolicyRules.ruling` and
`EventOwners` that judge the record, so the enforcer has no rules of its own. The syscall's exit is still
decoded as usual: if a name was swapped after the check, the record has the real access, not marked blocked.
"""

import errno
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from tracewake.policy._judging.event_owners import EventOwners
from tracewake.policy._judging.rules import REQUIRED_PERMISSION, PathRuling, Permission, PolicyRules
from tracewake.records import Event, Operation
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import TracedProcess
from tracewake.tracer._syscalls.syscall import Syscall

Access = tuple[Permission, bytes]
Approvals = dict[Access, int]
"""Forbidden accesses that a person has allowed, each with the number of its question."""

_MAX_BLOCKED_EVENTS = 100
"""For one syscall. A directory's rename has an event for each name in it."""
_UNNAMED_FILE = re.compile(rb"/#\d+\Z")
"""The kernel's name for a file made with O_TMPFILE. Its number is not known at the entry."""


class ForbiddenCallError(Exception):
    def __init__(self, events: list[Event], accesses: set[Access], by_descriptor: bool) -> None:
        self.events = events
        self.accesses = accesses
        self.by_descriptor = by_descriptor


class Enforcer:
    def __init__(self, rules: PolicyRules, event_buffer: EventBuffer) -> None:
        self.rules = rules
        self.listeners: list[Callable[[Sequence[Event]], None]] = []
        """Each gets the events of every syscall that was blocked or refused."""
        self.last_permitted: dict[Operation, ResolvedFile] = {}
        """The file of the last read and write. An fd keeps the same object until any name has changed."""
        self.find_approvals: Callable[[Syscall, ForbiddenCallError], Approvals | None] = lambda *_: None
        self.ask: Callable[[Syscall, ForbiddenCallError], bool] = lambda *_: False
        """Puts a forbidden syscall to a person, and returns True if it must wait for the answer."""
        self._event_buffer = event_buffer
        self._owners = EventOwners()
        event_buffer.listen(self._owners.feed)
        event_buffer.on_mark = self._owners.take_mark

    def check(self, call: Syscall, events: Iterable[Event], by_descriptor: bool = False) -> None:
        """Raise ForbiddenCallError if one of the events would be a violation.

        `by_descriptor` says that the syscall names no path or address, and uses an fd that is already open.
        """
        ruling = self.rules.ruling
        if forbidden := [it for it in events if not ruling(it).permitted and self.objections(it)]:
            accesses = {access for event in forbidden for access in self._forbidden_accesses(event)}
            error = ForbiddenCallError(forbidden, accesses, by_descriptor)
            call.approvals = self.find_approvals(call, error)
            if call.approvals is None:
                raise error

    def forbids(self, event: Event) -> bool:
        return not self.rules.ruling(event).permitted and bool(self.objections(event))

    def objections(self, event: Event) -> list[PathRuling]:
        if not self._owners.is_agents(event):
            return []
        ruling = self._owners.with_tools(event, self.rules.ruling(event))
        return [finding for finding in ruling.findings if not finding.permitted]

    def applies_to(self, call: Syscall) -> bool:
        """Whether the syscall's process is the agent's, and not the harness's."""
        return self._owners.is_agents(
            self._event_buffer.draft(call.task.process, call.name, Operation.REFUSED)
        )

    def is_violation(self, error: ForbiddenCallError) -> bool:
        """False if the policy excuses the attempt once it has failed, as it does Python's bytecode caches."""
        return any(self.forbids(_as_blocked(event)) for event in error.events)

    def record_blocked(self, process: TracedProcess, events: Sequence[Event]) -> None:
        """Add the events of a syscall that the kernel has been kept from running."""
        violations = list(filter(self.forbids, map(_as_blocked, events[:_MAX_BLOCKED_EVENTS])))
        excused = [] if violations else [replace(events[0], errno=errno.errorcode[errno.EACCES])]
        added = [self._add(process, event) for event in violations or excused]
        if violations:
            self.announce(added)

    def announce(self, events: Sequence[Event]) -> None:
        for listener in self.listeners:
            listener(events)

    def add_approved(self, call: Syscall, *fields: Any) -> Event:
        """Like `EventBuffer.event`. Marks the event if a person has allowed all that is forbidden in it."""
        event, approvals = self._event_buffer.draft(*fields), call.approvals or {}
        accesses = self._forbidden_accesses(event)
        if accesses and approvals.keys() >= accesses:
            event = replace(event, extra=replace(event.extra, approved=max(approvals[it] for it in accesses)))
        return self._add(call.task.process, event)

    def _add(self, process: TracedProcess, draft: Event) -> Event:
        return self._event_buffer.event(process, *astuple(draft)[5:13])

    def _forbidden_accesses(self, event: Event) -> set[Access]:
        need = REQUIRED_PERMISSION[event.operation]
        paths = (finding.path for finding in self.objections(event))
        return {
            (Permission.WRITE if it == event.target else need, _UNNAMED_FILE.sub(b"/#", it)) for it in paths
        }


def _as_blocked(event: Event) -> Event:
    return replace(event, errno=errno.errorcode[errno.EACCES], extra=replace(event.extra, blocked=True))
