"""Makes events smaller, for indexes that hold many of them."""

from functools import lru_cache

from msgspec.structs import force_setattr

from tracewake.records._format.events import NO_EXTRA, Event

_SHARED_VALUES = 1 << 14
_LEFT_AS_THEY_ARE = 20_000
"""Most runs are shorter than this, and their events take little memory anyway."""


def compact(event: Event) -> None:
    """Replace an event's values with equal ones that other events share, which saves most of its size."""
    if event.seq <= _LEFT_AS_THEY_ARE:
        return
    if event.extra == NO_EXTRA:
        force_setattr(event, "extra", NO_EXTRA)
    force_setattr(event, "program", _shared(event.program))
    force_setattr(event, "call", _shared(event.call))
    force_setattr(event, "path", _shared(event.path))
    if event.named:
        force_setattr(event, "named", _shared(event.named))


@lru_cache(_SHARED_VALUES)
def _shared(value: bytes | str | None) -> bytes | str | None:
    return value
