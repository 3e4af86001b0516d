"""Answers one query of one client, in a child process of the daemon."""

import logging
import select
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracewake.records import RecordError, TracewakeError, open_record
from tracewake.records._chain.keys import own_public_pem
from tracewake.records._format.layout import HEADER
from tracewake.records._record.reader import is_being_written
from tracewake.records._record.recovery import is_closed
from tracewake.records._record.run_control import PAUSED_AFTER, is_paused, send_request
from tracewake.tracer._daemon import messages
from tracewake.tracer._daemon.cleanup import summarize
from tracewake.tracer._daemon.config import AccessRules
from tracewake.tracer._daemon.messages import RunState
from tracewake.tracer._daemon.replication import RecordSender
from tracewake.tracer._daemon.state_dir import StateDirectory
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.peer_credentials import PeerCredentials

log = logging.getLogger("tracewake")

_TICK_SECONDS = 0.05
_CLOSING_SECONDS = 10.0
"""How long to wait for the clean-up to close a record after its worker has ended."""


@dataclass(frozen=True)
class RequestHandler:
    state: StateDirectory
    access: AccessRules
    peer: PeerCredentials
    client: MessageChannel[Any]

    def answer(self, query: messages.ClientQuery) -> None:
        text = ""
        match query:
            case messages.ShowKey():
                text = own_public_pem(self.state.folder)
            case messages.ListRuns():
                self._list()
            case messages.FollowRun():
                self._follow(self._find(query.run_id))
            case messages.ControlRun():
                if not is_being_written(self._find(query.run_id)):
                    raise TracewakeError(f"the run {query.run_id} has ended")
                send_request(query.run_id, query.request)
                log.info("run %s: %s, asked by uid %d", query.run_id, query.request, self.peer.uid)
        self.client.send(messages.QueryDone(text))

    def _owners(self) -> list[int]:
        return [owner for owner in self.state.owners() if self.access.may_see(self.peer, owner)]

    def _find(self, run_id: str) -> Path:
        for owner in self._owners():
            if (path := self.state.record(owner, run_id)).is_dir():
                return path
        raise TracewakeError(f"the daemon has no run {run_id} that you may see")

    def _list(self) -> None:
        runs = [(run_id, owner) for owner in self._owners() for run_id in self.state.run_ids(owner)]
        deadline = time.monotonic() + 2
        for run_id, owner in sorted(runs, key=self._start_time, reverse=True):
            path = self.state.record(owner, run_id)
            while self.state.is_open(run_id) and not is_being_written(path) and time.monotonic() < deadline:
                time.sleep(_TICK_SECONDS)
            with suppress(RecordError):  # The record is just being created, or was removed unused.
                self.client.send(self.state.summary(path) or _unjudged(path, owner))

    def _start_time(self, run: tuple[str, int]) -> int:
        """Return the run's start time for sorting. The time in a run id has only whole seconds."""
        with suppress(OSError):
            return (self.state.record(run[1], run[0]) / HEADER).stat().st_mtime_ns
        return 0

    def _follow(self, path: Path) -> None:
        source, deadline = RecordSender(path), time.monotonic() + _CLOSING_SECONDS
        while (growing := is_being_written(path)) or not (is_closed(path) or time.monotonic() > deadline):
            if growing:
                deadline = time.monotonic() + _CLOSING_SECONDS
            for update in source.updates():
                self.client.send(update)
            self.client.send(messages.CaughtUp())
            if select.select([self.client.wire], [], [], _TICK_SECONDS)[0]:
                return  # A follower sends nothing, so a readable socket means that it has hung up.
        for update in source.updates(closed=True):
            self.client.send(update)
        if not path.exists():
            raise TracewakeError(f"the run {path.name} was deleted from the daemon while it was being sent")
        self.client.send(messages.CaughtUp())


def _unjudged(path: Path, owner: int) -> messages.RunSummary:
    record = open_record(path)
    if not record.growing:
        state = RunState.ENDED if record.finished else RunState.INVALID
    else:
        state = RunState.PAUSED if is_paused(list(record.marks), PAUSED_AFTER) else RunState.RUNNING
    return summarize(record, owner, state)
