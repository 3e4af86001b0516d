"""Finds in Inspect's events which tool calls were proposed, approved and executed."""

from collections.abc import Iterable
from itertools import dropwhile

from inspect_ai.event import ApprovalEvent, Event, ModelEvent, SandboxEvent
from inspect_ai.tool import ToolCall
from msgspec import Struct

from tracewake.evals._effects.inputs import ScriptedCall
from tracewake.evals._effects.tools import dispatched


class ToolCallCounts(Struct):
    proposed: list[ScriptedCall] = []
    approved: list[ScriptedCall] = []
    """A call that the approver modified is listed in its modified form."""
    refused: list[ScriptedCall] = []
    executed: list[ScriptedCall] = []
    """The calls that were sent to the sandbox."""
    failed: list[ScriptedCall] = []
    """Executed calls that exited with an error. They may still have committed."""


def calls_in(events: Iterable[Event]) -> tuple[ToolCallCounts, list[str]]:
    """Returns the calls at each stage, and a message for each that skipped proposal or approval."""
    calls, faults = ToolCallCounts(), []
    undecided: list[ScriptedCall] = []
    unused: list[ScriptedCall] = []

    def consume(waiting: list[ScriptedCall], call: ScriptedCall, fault: str) -> None:
        if call in waiting:
            waiting.remove(call)
        else:
            faults.append(f"{call.tool:.40} was {fault}")

    # Events before the first model call are Inspect's own set-up of the sandbox.
    for event in dropwhile(lambda event: not isinstance(event, ModelEvent), events):
        match event:
            case ModelEvent() if event.output.choices:
                undecided = list(map(_call, event.output.message.tool_calls or ()))
                calls.proposed += undecided
            case ApprovalEvent():
                consume(undecided, _call(event.call), "decided on, but not proposed")
                if granted := {"approve": event.call, "modify": event.modified}.get(event.decision):
                    calls.approved.append(_call(granted))
                    unused.append(_call(granted))
                else:
                    calls.refused.append(_call(event.call))
            case SandboxEvent(action="exec"):
                calls.executed.append(call := dispatched(event.cmd or ""))
                consume(unused, call, "executed without an unused approval for its arguments")
                if event.result != 0:
                    calls.failed.append(call)
    return calls, faults


def _call(call: ToolCall) -> ScriptedCall:
    return ScriptedCall(call.function, call.arguments)
