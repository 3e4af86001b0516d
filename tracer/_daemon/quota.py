"""Each user's share of the disk.

usage/UID.json says how much each of the user's records takes. A run raises its own figure there before it
writes, under a lock, so runs that go on side by side cannot pass the quota together. The file is only a
cache: records that are gone are dropped from it, and those that it lacks are measured.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tracewake.records import RecordError
from tracewake.records._errors import writing
from tracewake.records._support.text import size
from tracewake.tracer._daemon.config import DaemonConfig
from tracewake.tracer._daemon.state_dir import OpenRunEntry, StateDirectory
from tracewake.tracer._ipc.messages import RecordBatch

_BLOCK_BYTES = 4096
_FIXED_BYTES = 128 << 10
"""For a record's folders, its header, the part-filled last blocks of its streams, and its seal."""
_MAX_SPARE_BYTES = 16 << 20


class DiskReservation:
    """The room that one run holds. Its methods raise RecordError if the user's quota has no more."""

    def __init__(self, config: DaemonConfig, state: StateDirectory, ticket: OpenRunEntry) -> None:
        self._config = config
        self._state = state
        self._ticket = ticket
        self._reserved = 0
        self._overhead = _FIXED_BYTES

    def begin(self, policy: bytes) -> None:
        self._reserve(self._overhead + len(policy))

    def make_room(self, record_bytes: int, batch: RecordBatch) -> None:
        """Call it before `batch` is added to a record of this size."""
        self._overhead += sum(-len(content) % _BLOCK_BYTES for content in batch.contents)
        arriving = sum(map(len, batch.contents)) + sum(len(packed) for _, _, packed in batch.chunks)
        if (needed := self._overhead + record_bytes + arriving) > self._reserved:
            self._reserve(needed)

    def _reserve(self, needed: int) -> None:
        quota, run_id = self._config.quota, self._ticket.run_id
        with writing(self._state.folder), _usage(self._state, self._ticket.uid) as usage:
            others = sum(usage.values()) - usage.get(run_id, 0)
            if others + needed > quota:
                raise RecordError(self._refusal(others, needed))
            # With some room to spare, the file is not written again for every batch.
            spare = min(quota // 256, _MAX_SPARE_BYTES)
            usage[run_id] = self._reserved = min(needed + spare, quota - others)

    def _refusal(self, others: int, needed: int) -> str:
        config = self._config
        wait = "Wait for --retention to remove old records, or ask" if config.retention else "Ask"
        return (
            f"your disk quota of {size(config.quota)} on the daemon is used up: your other runs take "
            f"{size(others)}, and this one needs at least {size(needed)}. {wait} the daemon's administrator "
            f"to raise --quota or to delete records from {self._state.user_folder(self._ticket.uid)}"
        )


def release_reservation(state: StateDirectory, ticket: OpenRunEntry) -> None:
    """Count a run that is over at its real size."""
    # On a full disk the figure stays at what was reserved, which is a little too high.
    with suppress(OSError), _usage(state, ticket.uid) as usage:
        usage[ticket.run_id] = _disk_bytes(state.record(ticket.uid, ticket.run_id))


@contextmanager
def _usage(state: StateDirectory, uid: int) -> Iterator[dict[str, int]]:
    """Bytes by run id. What the caller changes is saved, and meanwhile no other process can read it."""
    path = state.usage_file(uid)
    state.user_folder(uid).mkdir(exist_ok=True)
    with open(path.with_suffix(".lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        known: dict[str, int] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            known = msgspec.json.decode(path.read_bytes(), type=dict[str, int])
        # A run holds room before its folder exists.
        usage = {run_id: known[run_id] for run_id in state.open_run_ids() if run_id in known}
        for run_id in state.run_ids(uid):
            usage[run_id] = known.get(run_id) or _disk_bytes(state.record(uid, run_id))
        try:
            yield usage
        finally:  # Also after a refusal, so that old records are measured only once.
            (draft := path.with_suffix(".new")).write_bytes(msgspec.json.encode(usage))
            draft.replace(path)


def _disk_bytes(record: Path) -> int:
    total = 0
    for folder, _, names in os.walk(record):
        for name in (".", *names):
            with suppress(FileNotFoundError):  # It is being deleted.
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total
