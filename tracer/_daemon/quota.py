"""Enforces each user's disk quota.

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
"""Allowance for a record's directories, header and seal, and the partly filled last blocks of its streams."""
_MAX_SPARE_BYTES = 16 << 20


class DiskReservation:
    """The disk space reserved for one run. Its methods raise RecordError when the quota is used up."""

    def __init__(self, config: DaemonConfig, state: StateDirectory, open_run: OpenRunEntry) -> None:
        self._config = config
        self._state = state
        self._open_run = open_run
        self._reserved = 0
        self._overhead = _FIXED_BYTES

    def begin(self, policy: bytes) -> None:
        self._reserve(self._overhead + len(policy))

    def make_room(self, record_bytes: int, batch: RecordBatch) -> None:
        """Reserve space before `batch` is added to a record of `record_bytes`."""
        self._overhead += sum(-len(content) % _BLOCK_BYTES for content in batch.contents)
        arriving = sum(map(len, batch.contents)) + sum(len(packed) for _, _, packed in batch.chunks)
        if (needed := self._overhead + record_bytes + arriving) > self._reserved:
            self._reserve(needed)

    def _reserve(self, needed: int) -> None:
        quota, run_id = self._config.quota, self._open_run.run_id
        with writing(self._state.folder), _usage(self._state, self._open_run.uid) as usage:
            others = sum(usage.values()) - usage.get(run_id, 0)
            if others + needed > quota:
                raise RecordError(self._refusal(others, needed))
            # Reserve a little extra, so that the usage file is not rewritten for every batch.
            spare = min(quota // 256, _MAX_SPARE_BYTES)
            usage[run_id] = self._reserved = min(needed + spare, quota - others)

    def _refusal(self, others: int, needed: int) -> str:
        config = self._config
        wait = "Wait for --retention to remove old records, or ask" if config.retention else "Ask"
        return (
            f"your disk quota of {size(config.quota)} on the daemon is used up: your other runs take "
            f"{size(others)}, and this one needs at least {size(needed)}. {wait} the daemon's administrator "
            f"to raise --quota or to delete records from {self._state.user_folder(self._open_run.uid)}"
        )


def release_reservation(state: StateDirectory, open_run: OpenRunEntry) -> None:
    """Replace a finished run's reservation with the real size of its record."""
    # On a full disk the figure stays at what was reserved, which is a little too high.
    with suppress(OSError), _usage(state, open_run.uid) as usage:
        usage[open_run.run_id] = _disk_bytes(state.record(open_run.uid, open_run.run_id))


@contextmanager
def _usage(state: StateDirectory, uid: int) -> Iterator[dict[str, int]]:
    """Lock and yield the user's usage in bytes by run id, and save the caller's changes to it."""
    path = state.usage_file(uid)
    state.user_folder(uid).mkdir(exist_ok=True)
    with open(path.with_suffix(".lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        known: dict[str, int] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            known = msgspec.json.decode(path.read_bytes(), type=dict[str, int])
        # A run reserves space before its directory exists, so keep the figures of open runs.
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
            with suppress(FileNotFoundError):  # The record is being deleted.
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total
