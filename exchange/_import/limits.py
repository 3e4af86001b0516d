"""How much an import takes. docs/guides/import.md states these."""

from tracewake.records import TracewakeError

LINE_BYTES = 16 << 20
LOG_BYTES = 64 << 30
"""Unpacked, for each file."""
GZIP_RATIO = 200
GZIP_ALLOWANCE = 32 << 20
"""The files of one import may unpack to this much, whatever their ratio."""
FILES = 20_000
NESTING = 64
UNREADABLE_LINES = 100_000
WAITING_BYTES = 64 << 20
"""Lines that have been read and cannot be dealt with yet."""
PATH_BYTES = 4096
NAMES_BYTES = 512 << 20
NAME_OVERHEAD = 448
LIVE_ITEMS = 2_000_000
"""Descriptors and mappings, over all processes at one time. A task counts as `TASK_ITEMS`."""
TASK_ITEMS = 20
MAPPINGS = 10_000
STEPS = 1000
DOCUMENT_BYTES = 16 << 20
INVENTORY_FILES = 100_000


class SourceError(TracewakeError):
    """The source cannot be imported."""


class ImportBudget:
    def __init__(self, limit: int, what: str) -> None:
        self._left = self._limit = limit
        self._what = what

    def take(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise SourceError(f"it is past the limit of {self._limit:,} {self._what}")

    def give(self, amount: int) -> None:
        self._left += amount
