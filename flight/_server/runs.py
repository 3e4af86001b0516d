"""The server's runs. The records are its only state, so a restarted server resumes every open run."""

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
"""Beyond this many runs, the least recently used idle one is unloaded. Its next request reloads it."""
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


class _OpenRun:
    def __init__(self, client: str, step_log: StepLog | None = None) -> None:
        self.client, self.step_log = client, step_log
        self.lock = threading.Lock()
        self.users = 0

    def unload(self) -> None:
        if self.step_log:
            self.step_log.writer.abandon()
            self.step_log = None


class RunRegistry:
    def __init__(self, folder: Path, signer: Signer, guards: Sequence[Guard]) -> None:
        self.signer = signer
        self._folder = folder
        self._guards = tuple(guards)
        self._runs: OrderedDict[str, _OpenRun] = OrderedDict()
        self._lock = threading.Lock()

    def start(self, caller: ApiClient, opening: Opening) -> RunState:
        """Start a run. The client's guards are added to the operator's, and cannot replace them."""
        opening = msgspec.structs.replace(opening, guards=self._guards + opening.guards)
        step_log = StepLog.create(opening, None, signer=self.signer, client=caller.name)
        step_log.writer.make_durable()
        run_id = step_log.writer.path.name
        with self._lock:
            self._runs[run_id] = _OpenRun(caller.name, step_log)
            self._evict_idle()
        return RunState(run_id)

    def open_run_ids(self, caller: ApiClient) -> list[str]:
        found = []
        for path in sorted(self._folder.glob("*")):
            with suppress(NotFoundError, OSError):
                if not is_closed(path):
                    found.append(self.path(caller, path.name).name)
        return found

    def is_ready(self, run_id: str) -> bool:
        run = self._runs.get(run_id)
        return run is not None and run.step_log is not None and not run.users

    def path(self, caller: ApiClient, run_id: str) -> Path:
        self._owner(caller, run_id)
        return self._folder / run_id

    def state(self, caller: ApiClient, run_id: str, ending: Ending | None = None) -> RunState:
        path = self.path(caller, run_id)
        with suppress(ConflictError), self.step_log(caller, run_id) as step_log:
            if ending is None:
                return RunState(run_id, tuple(step_log.held()))
            step_log.close(ending)
        return RunState(run_id, seal=msgspec.json.decode((path / SEAL).read_bytes(), type=Envelope))

    @contextmanager
    def step_log(self, caller: ApiClient, run_id: str) -> Iterator[StepLog]:
        client = self._owner(caller, run_id)
        with self._lock:
            run = self._runs.get(run_id) or self._runs.setdefault(run_id, _OpenRun(client))
            self._runs.move_to_end(run_id)
            run.users += 1
        try:
            with run.lock:
                try:
                    yield run.step_log or self._load(run, self._folder / run_id)
                except RecordError:
                    run.unload()  # After a failed write, reload the state from the signed chain.
                    raise
                finally:
                    if run.step_log and run.step_log.closed:
                        run.unload()
        finally:
            with self._lock:
                run.users -= 1
                self._evict_idle()

    def close(self) -> None:
        with self._lock:
            for run in self._runs.values():
                run.unload()

    def _load(self, run: _OpenRun, path: Path) -> StepLog:
        if is_closed(path):
            raise ConflictError("the run has ended")
        run.step_log = StepLog.resume(path, self.signer)
        run.step_log.writer.make_durable()
        return run.step_log

    def _owner(self, caller: ApiClient, run_id: str) -> str:
        """Return the name of the run's owner. Another agent's run is reported as not found."""
        client = ""
        if run := self._runs.get(run_id):
            client = run.client
        elif _RUN_ID.fullmatch(run_id):
            first = next(read_entries(DirectoryStore(self._folder / run_id)), None)
            client = first.body.client if first and isinstance(first.body, Header) else ""
        if not client or (caller.role is KeyRole.AGENT and client != caller.name):
            raise NotFoundError("there is no such run")
        return client

    def _evict_idle(self) -> None:
        if (excess := len(self._runs) - _MAX_LOADED) > 0:
            for run_id in [run_id for run_id, run in self._runs.items() if not run.users][:excess]:
                self._runs.pop(run_id).unload()
