"""Clears up after a worker, however it ended: no process, no container and no open record is left."""

import logging
import shutil
import signal
from functools import partial
from pathlib import Path

from tracewake.policy import review
from tracewake.policy._reporting.describe import command_line
from tracewake.records import Record, RecordError, TracewakeError, open_record
from tracewake.records._format import layout
from tracewake.records._record.recovery import close_interrupted, is_closed
from tracewake.records._support.text import printable
from tracewake.tracer._daemon import cgroups
from tracewake.tracer._daemon.messages import RunState, RunSummary
from tracewake.tracer._daemon.quota import release_reservation
from tracewake.tracer._daemon.state_dir import OpenRunEntry, StateDirectory

log = logging.getLogger("tracewake")

_JUDGING_SECONDS = 60
"""Of processor time. The policy is a client's, and a schema's pattern can take for ever."""


def close_run(state: StateDirectory, ticket: OpenRunEntry, reason: str) -> None:
    """`reason` goes into the record if that is still open. What fails is tried again at the next start."""
    path = state.record(ticket.uid, ticket.run_id)
    cleared = True
    for task in (partial(_end_sandbox, ticket), partial(_close_record, path, reason)):
        try:
            task()
        except (TracewakeError, OSError) as error:
            log.error("run %s: cannot clear up: %s", ticket.run_id, printable(str(error)))
            cleared = False
    release_reservation(state, ticket)
    if path.exists() and cleared:
        record = open_record(path)
        summary = summarize(record, ticket.uid, _judge(record))
        state.keep_summary(path, summary)
        log.info("run %s: %s, with %d events", ticket.run_id, summary.state, len(record.events))
    # With no record it is not worth a ticket: a container that never ran goes with the engine's next run.
    if cleared or (ticket.docker and not path.exists()):
        state.retire(ticket)


def summarize(record: Record, uid: int, state: RunState) -> RunSummary:
    steps = record.steps()
    title = printable(record.header.title) or (command_line(steps[0].argv) if steps else "")
    mode = record.header.isolation.mode
    return RunSummary(run_id=record.path.name, uid=uid, state=state, isolation=mode, title=title[:200])


def _end_sandbox(ticket: OpenRunEntry) -> None:
    for folder in ticket.cgroups:
        cgroups.remove(Path(folder))
    if ticket.docker:
        from tracewake.tracer._docker import engine

        with engine.connect() as client, engine.explaining("remove the container"):
            engine.remove_container(client, ticket.run_id)


def _close_record(path: Path, reason: str) -> None:
    if not path.exists() or is_closed(path):
        return
    chain = path / layout.CHAIN
    # Nothing runs before the first checkpoint is written, so without it there is no evidence to lose.
    if not chain.exists() or chain.read_bytes().count(b"\n") < 2:
        shutil.rmtree(path)
    elif close_interrupted(path, reason):
        log.warning("run %s: closed as invalid: %s", path.name, reason)


def _judge(record: Record) -> RunState:
    def give_up(*_: object) -> None:
        raise RecordError(f"it took over {_JUDGING_SECONDS} s")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _JUDGING_SECONDS)
    try:
        verdict = review(record)
    except TracewakeError as error:
        log.warning("run %s: cannot judge it: %s", record.path.name, printable(str(error)))
        return RunState.ENDED
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return RunState.ACCEPTED if verdict.accepted else RunState.REJECTED if verdict.valid else RunState.INVALID
