"""For tests that run one program in two ways and compare the records."""

from msgspec.structs import replace

ANYTHING = {"version": 1, "read": ["**", "/**"], "write": ["**", "/tmp/**"]}
"""A policy that permits all that such a program does."""


def comparable(record, leave_out=lambda event: False):
    """The events without their numbers, times and pids, which the scheduler decides."""
    return [
        replace(event, seq=0, micros=0, pid=0, extra=replace(event.extra, child=None))
        for event in record.events
        if not leave_out(event)
    ]
