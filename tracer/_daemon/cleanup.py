"""Cleans up after a worker, however it ended, so that no process, container or open record is left."""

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
"""CPU time for judging a run. The client wrote the policy, and a regex in its schemas may never finish."""


def close_run(state: StateDirectory, open_run: OpenRunEntry, reason: str) -> None:
    """Clean up one run. `reason` goes into a record that is still open. The next start retries failures."""
    path = state.record(open_run.uid, open_run.run_id)
    cleared = True
    for task in (partial(_end_sandbox, open_run), partial(_close_record, path, reason)):
        try:
            task()
        except (TracewakeError, OSError) as error:
            log.error("run %s: cannot clear up: %s", open_run.run_id, printable(str(error)))
            cleared = False
    release_reservation(state, open_run)
    if path.exists() and cleared:
        record = open_record(path)
        summary = summarize(record, open_run.uid, _judge(record))
        state.save_summary(path, summary)
        log.info("run %s: %s, with %d events", open_run.run_id, summary.state, len(record.events))
    # With no record there is no need to retry: a later run removes a container that never started.
    if cleared or (open_run.docker and not path.exists()):
        state.remove_open_run(open_run)


def summarize(record: Record, uid: int, state: RunState) -> RunSummary:
    steps = record.steps()
    title = printable(record.header.title) or (command_line(steps[0].argv) if steps else "")
    mode = record.header.isolation.mode
    return RunSummary(run_id=record.path.name, uid=uid, state=state, isolation=mode, title=title[:200])


def _end_sandbox(open_run: OpenRunEntry) -> None:
    for folder in open_run.cgroups:
        cgroups.remove(Path(folder))
    if open_run.docker:
        from tracewake.tracer._docker import engine

        with engine.connect() as client, engine.explaining("remove the container"):
            engine.remove_container(client, open_run.run_id)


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
