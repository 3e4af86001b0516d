"""Decides whether an empty file or folder that a sandbox made as a mount point was only a placeholder.

bubblewrap needs a name to mount over, so an agent's sandbox makes an empty `.aws` or `.env` in order to hide
it, and removes it afterwards. The rules excuse every event that the observer marked as a placeholder's. That
excuse holds only if the run goes on to remove the file while it is still empty.
"""

from functools import cached_property

from msgspec.structs import replace

from tracewake.policy._judging.rules import EventRuling, PolicyRules
from tracewake.records import Event, Operation, Record


class PlaceholderCheck:
    def __init__(self, record: Record, rules: PolicyRules) -> None:
        self._record = record
        self._rules = rules

    def ruling(self, event: Event) -> EventRuling:
        """Rule on a placeholder's event. In a live run it is excused, since the file may yet be removed."""
        strict = self._rules.ruling(replace(event, extra=replace(event.extra, placeholder=None)))
        if not strict.permitted and (self._record.growing or event.extra.placeholder in self._removed):
            return self._rules.ruling(event)
        return strict

    @cached_property
    def _removed(self) -> set[int | None]:
        removals = (event for event in self._record.events if event.operation is Operation.REMOVE)
        return {event.extra.placeholder for event in removals if event.completed}
