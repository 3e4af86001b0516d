"""Deletes the records that are older than the operator's --retention."""

import logging
import re
import shutil
import time
from contextlib import suppress

from tracewake.tracer._daemon.messages import RUN_ID
from tracewake.tracer._daemon.state_dir import StateDirectory

log = logging.getLogger("tracewake")


def delete_expired(state: StateDirectory, retention: float) -> None:
    """A record's age is its directory's mtime, which last changed when the seal was written."""
    for uid in state.owners():
        for run_id in state.run_ids(uid):
            record = state.record(uid, run_id)
            if not re.match(RUN_ID, run_id) or state.is_open(run_id):
                continue
            with suppress(FileNotFoundError):  # The operator has deleted the record by hand.
                if time.time() - record.stat().st_mtime > retention:
                    state.move_to_trash(record)
                    log.info("run %s: deleted, since it is older than --retention", run_id)
    for record in state.trash.iterdir():
        record.unlink() if record.is_symlink() else shutil.rmtree(record)
