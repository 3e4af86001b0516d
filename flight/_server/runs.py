"""The server's runs. The records are its only state, so a new process goes on where the last one died."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from tracewake.flight._errors import ConflictError, NotFoundError
from tracewake.flight._server.access import ApiClient, KeyRole
from tracewake.flight._server.messages import RunState
from tracewake.flight._step_log import Ending, Opening, StepLog
from tracewake.records import RecordError
from tracewake.records._chain.dsse import Signer
from tracewake.records._chain.entries import Envelope, Guard, Header
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._format.layout import SEAL
from tracewake.records._record.recovery import is_closed
from tracewake.records._storage.store import DirectoryStore

_MAX_LOADED = 128
"""Past this many, the run that was idle longest is put down. Its next step takes it up again."""
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


class _OpenRun:
    def __init__(self, client: str, book: StepLog | None = None) -> None:
        self.client, self.book = client, book
        self.lock = threading.Lock()
        self.users = 0

    def put_down(self) -> None:
        if self.book:
            self.book.writer.abandon()
            self.book = None


class RunRegistry:
    def __init__(self, folder: Path, signer: Signer, guards: Sequence[Guard]) -> None:
        self.signer = signer
        self._folder = folder
        self._guards = tuple(guards)
        self._slots: OrderedDict[str, _OpenRun] = OrderedDict()
        self._lock = threading.Lock()

    def start(self, caller: ApiClient, opening: Opening) -> RunState:
        """A client can add guards, and cannot take the operator's away."""
        opening = msgspec.structs.replace(opening, guards=self._guards + opening.guards)
        book = StepLog.create(opening, None, signer=self.signer, client=caller.name)
        book.writer.make_durable()
        with self._lock:
            self._slots[book.writer.path.name] = _OpenRun(caller.name, book)
            self._make_room()
        return RunState(book.writer.path.name)

    def open_ones(self, caller: ApiClient) -> list[str]:
        found = []
        for path in sorted(self._folder.glob("*")):
            with suppress(NotFoundError, OSError):
                if not is_closed(path):
                    found.append(self.path(caller, path.name).name)
        return found

    def is_ready(self, run_id: str) -> bool:
        slot = self._slots.get(run_id)
        return slot is not None and slot.book is not None and not slot.users

    def path(self, caller: ApiClient, run_id: str) -> Path:
        self._client(caller, run_id)
        return self._folder / run_id

    def state(self, caller: ApiClient, run_id: str, ending: Ending | None = None) -> RunState:
        path = self.path(caller, run_id)
        with suppress(ConflictError), self.book(caller, run_id) as book:
            if ending is None:
                return RunState(run_id, tuple(book.held()))
            book.close(ending)
        return RunState(run_id, seal=msgspec.json.decode((path / SEAL).read_bytes(), type=Envelope))

    @contextmanager
    def book(self, caller: ApiClient, run_id: str) -> Iterator[StepLog]:
        client = self._client(caller, run_id)
        with self._lock:
            slot = self._slots.get(run_id) or self._slots.setdefault(run_id, _OpenRun(client))
            self._slots.move_to_end(run_id)
            slot.users += 1
        try:
            with slot.lock:
                try:
                    yield slot.book or self._take_up(slot, self._folder / run_id)
                except RecordError:
                    slot.put_down()  # After a failed write, only the signed chain says what is true.
                    raise
                finally:
                    if slot.book and slot.book.closed:
                        slot.put_down()
        finally:
            with self._lock:
                slot.users -= 1
                self._make_room()

    def close(self) -> None:
        with self._lock:
            for slot in self._slots.values():
                slot.put_down()

    def _take_up(self, slot: _OpenRun, path: Path) -> StepLog:
        if is_closed(path):
            raise ConflictError("the run has ended")
        slot.book = StepLog.resume(path, self.signer)
        slot.book.writer.make_durable()
        return slot.book

    def _client(self, caller: ApiClient, run_id: str) -> str:
        """Whose run it is. To another agent, it does not exist."""
        client = ""
        if slot := self._slots.get(run_id):
            client = slot.client
        elif _RUN_ID.fullmatch(run_id):
            first = next(read_entries(DirectoryStore(self._folder / run_id)), None)
            client = first.body.client if first and isinstance(first.body, Header) else ""
        if not client or (caller.role is KeyRole.AGENT and client != caller.name):
            raise NotFoundError("there is no such run")
        return client

    def _make_room(self) -> None:
        if (excess := len(self._slots) - _MAX_LOADED) > 0:
            for run_id in [run_id for run_id, slot in self._slots.items() if not slot.users][:excess]:
                self._slots.pop(run_id).put_down()
