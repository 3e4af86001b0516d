"""Limits on what one import reads and holds in memory. docs/guides/import.md states them."""

from tracewake.records import TracewakeError

LINE_BYTES = 16 << 20
LOG_BYTES = 64 << 30
"""The largest size of one log file, after decompression."""
GZIP_RATIO = 200
GZIP_ALLOWANCE = 32 << 20
"""How many bytes all the files of one import may decompress to beyond `GZIP_RATIO`."""
FILES = 20_000
NESTING = 64
UNREADABLE_LINES = 100_000
WAITING_BYTES = 64 << 20
"""The most memory for buffered lines, such as unfinished syscalls that wait for their result."""
PATH_BYTES = 4096
NAMES_BYTES = 512 << 20
NAME_OVERHEAD = 448
LIVE_ITEMS = 2_000_000
"""The most fds and mappings at one time, over all processes. A task counts as `TASK_ITEMS`."""
TASK_ITEMS = 20
MAPPINGS = 10_000
STEPS = 1000
DOCUMENT_BYTES = 16 << 20
INVENTORY_FILES = 100_000


class SourceError(TracewakeError):
    """The source cannot be imported."""


class ImportBudget:
    """Counts the use of a resource, and raises SourceError once the limit is passed."""

    def __init__(self, limit: int, what: str) -> None:
        self._left = self._limit = limit
        self._what = what

    def take(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise SourceError(f"it is past the limit of {self._limit:,} {self._what}")

    def give(self, amount: int) -> None:
        self._left += amount
