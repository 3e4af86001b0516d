"""The daemon's state directory: the key, records in runs/UID/ID, and an `OpenRunEntry` for each open run."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from tracewake.records import TracewakeError
from tracewake.tracer._daemon.messages import RunSummary

_LAYOUT = "1\n"


class OpenRunEntry(Struct, frozen=True):
    """Written before a run begins, so that its record, cgroups and container can be found after a crash."""

    run_id: str
    uid: int
    docker: bool
    cgroups: tuple[str, ...]


class StateDirectory:
    def __init__(self, folder: Path, *, holds_socket: bool) -> None:
        """Create or open the directory, and lock it so that no second daemon can use it."""
        self.folder = folder
        self._runs, self._open_runs = folder / "runs", folder / "tickets"
        self._usage, self.trash = folder / "usage", folder / "trash"
        if not folder.exists():
            folder.mkdir(parents=True)
            folder.chmod(0o711 if holds_socket else 0o700)
        found = folder.stat()
        if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            message = f"{folder} will hold the signing key, so it must be root's, and root's alone to write"
            raise TracewakeError(message)
        self.lock = os.open(folder / "layout", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TracewakeError(f"another daemon is using {folder}") from None
        if not (layout := os.read(self.lock, 64)):
            os.write(self.lock, _LAYOUT.encode())
        elif layout != _LAYOUT.encode():
            raise TracewakeError(f"{folder} is from a later version of Tracewake")
        for inner in (self._runs, self._open_runs, self._usage, self.trash):
            inner.mkdir(mode=0o700, exist_ok=True)

    def user_folder(self, uid: int) -> Path:
        return self._runs / str(uid)

    def usage_file(self, uid: int) -> Path:
        return self._usage / f"{uid}.json"

    def record(self, uid: int, run_id: str) -> Path:
        return self.user_folder(uid) / run_id

    def move_to_trash(self, record: Path) -> None:
        """Remove a record by one rename, so that a crash never leaves half of it where clients look."""
        record.with_suffix(".json").unlink(missing_ok=True)
        record.rename(self.trash / record.name)

    def owners(self) -> list[int]:
        return [int(name) for name in os.listdir(self._runs) if name.isdigit()]

    def run_ids(self, uid: int) -> list[str]:
        return [entry.name for entry in os.scandir(self.user_folder(uid)) if entry.is_dir()]

    def add_open_run(self, open_run: OpenRunEntry) -> None:
        _write(self._open_runs / open_run.run_id, open_run)

    def is_open(self, run_id: str) -> bool:
        return (self._open_runs / run_id).exists()

    def open_run_ids(self) -> list[str]:
        return os.listdir(self._open_runs)

    def remove_open_run(self, open_run: OpenRunEntry) -> None:
        (self._open_runs / open_run.run_id).unlink()

    def open_runs(self) -> Iterator[OpenRunEntry]:
        for path in sorted(self._open_runs.iterdir()):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=OpenRunEntry)
            except msgspec.DecodeError:
                path.unlink()  # The entry was cut off while being written, so its run never began.

    def summary(self, record: Path) -> RunSummary | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(record.with_suffix(".json").read_bytes(), type=RunSummary)
        return None

    def save_summary(self, record: Path, summary: RunSummary) -> None:
        _write(record.with_suffix(".json"), summary)


def _write(path: Path, value: Struct) -> None:
    try:
        path.write_bytes(msgspec.json.encode(value))
    except OSError:
        path.unlink(missing_ok=True)
        raise
