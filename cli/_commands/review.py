import sys
from typing import TYPE_CHECKING

import click

from tracewake.cli import _options as options
from tracewake.records import Record

if TYPE_CHECKING:
    from tracewake.policy import Policy


@click.command("review")
@options.record
@options.other_policy
@options.require_accepted
@options.as_json
@options.flag("--calls", help="Also list each tool call, or each command, with its effects.")
def command(
    record: Record, policy: "Policy | None", require_accepted: bool, as_json: bool, calls: bool
) -> None:
    """Judge a saved record in five layers.

    RECORD is a record's folder, a run's id, or "latest". Nothing is executed. The exit status is 0
    for valid evidence, 1 for a rejection under --require-accepted, and 2 for invalid evidence.
    """
    from tracewake.cli._report import exit_status, print_calls, print_review
    from tracewake.policy._review.judge import Judge

    judge = Judge(record, policy, call_summaries=as_json or calls)
    verdict = judge.judge_all()
    print_review(record, verdict, as_json=as_json)
    if calls and not as_json:
        from tracewake.policy._reporting.overview import build_overview

        click.echo()
        print_calls(build_overview(judge).calls)
    sys.exit(exit_status(verdict, require_accepted))
