import json
import sys
from typing import TYPE_CHECKING

import click

from tracewake.cli import _options as options
from tracewake.records import Record, RecordError

if TYPE_CHECKING:
    from tracewake.policy import Policy


@click.command("events")
@options.record
@options.other_policy
@options.as_json
def command(record: Record, policy: "Policy | None", as_json: bool) -> None:
    """List a record's events, one to a line."""
    from tracewake.policy._judge import Judge
    from tracewake.policy._words import sentence

    judge = Judge(record, policy)
    for event in record.events:
        permitted = judge.ruling(event).permitted
        if as_json:
            line = json.dumps(event.to_json() | {"permitted": permitted})
        else:
            mark = " " if permitted else "✗"
            line = (
                f"{event.seq:>6} {event.time:8.3f} {event.pid:>6} {mark} {sentence(event, record.workspace)}"
            )
        sys.stdout.write(line + "\n")
    if damage := record.damage():
        raise RecordError(damage[0])
    if not record.finished:
        state = "is still growing" if record.growing else "was interrupted"
        click.echo(f"tracewake: the record {state}; it ends after event {len(record.events):,}", err=True)
