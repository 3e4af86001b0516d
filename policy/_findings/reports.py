"""Chooses which prompts and tool results the findings may read.

An agent's hooks, its trajectory and an SDK client can say anything. So findings that decide a verdict read
none of it, and are the same with those reports missing or false. Other findings use the reports to explain.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracewake.policy._activity.commands import agent_of
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.model import ToolCall
from tracewake.records import Record
from tracewake.records._support.text import decode


class UsableReports(NamedTuple):
    prompts: Sequence[str]
    calls: Sequence[ToolCall]
    """The calls whose results count as output."""


def usable_reports(record: Record, index: CallIndex, *, decides_verdict: bool) -> UsableReports:
    reported = index.reported
    given = [it.text for it in reported.instructions]
    # Earlier records do not tell the harness's prompts from the agent's, and must keep their verdicts.
    if decides_verdict and record.header.rules >= 3:
        return UsableReports(given or list(_command_line_prompts(record, reported.calls)), ())
    return UsableReports(given or [it.text for it in reported.prompts], reported.calls)


def _command_line_prompts(record: Record, calls: Sequence[ToolCall]) -> Iterator[str]:
    """The text in `run --isolation host -- claude -p TEXT`. A model may have chosen any later step."""
    step = next((it for it in record.steps() if it.duty is None), None)
    if not (record.in_place and step and step.argv and agent_of(step.argv)):
        return
    if any(step.step in call.steps for call in calls):
        return
    option = ""
    for word in map(decode, step.argv[1:]):
        if word.startswith("-"):
            option = word
        elif " " in word and not re.search(r"(?i)tools|settings|config", option):
            yield word
