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
@click.option(
    "--filter",
    "expression",
    metavar="EXPR",
    default="",
    help="Only the events that match: text, op:write, path:public/**, pid:7, step:2, seq:10..20, "
    "program:, call:, errno:, violations, failed, uncharged and noise, joined with and, or, not and ( ).",
)
@options.other_policy
@options.as_json
def command(record: Record, expression: str, policy: "Policy | None", as_json: bool) -> None:
    """List a record's events, one to a line."""
    from tracewake.policy._reporting.describe import sentence
    from tracewake.policy._reporting.filter import parse_filter
    from tracewake.policy._review.judge import Judge

    judge = Judge(record, policy)
    matches = parse_filter(expression, judge.rules.places)
    for event in record.events:
        ruling = judge.ruling(event)
        if not matches(event, ruling):
            continue
        if as_json:
            line = json.dumps(ruling.on(event))
        else:
            mark = " " if ruling.permitted else "✗"
            line = (
                f"{event.seq:>6} {event.time:8.3f} {event.pid:>6} {mark} {sentence(event, record.workspace)}"
            ) + f"  [{ruling.uncharged}, not charged]" * bool(ruling.uncharged)
        sys.stdout.write(line + "\n")
    if damage := record.damage():
        raise RecordError(damage[0])
    options.require_unaltered(record)
    if not record.finished:
        state = "is still growing" if record.growing else "was interrupted"
        click.echo(f"tracewake: the record {state}; it ends after event {len(record.events):,}", err=True)
