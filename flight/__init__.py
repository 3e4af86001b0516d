"""The SDK: record what an agent saw, decided and did, in the same sealed chain as a traced run.

A `Flight` writes a record in this process, and needs neither Linux nor an extra. Given `trace`, its steps can
run traced commands. A `RemoteFlight` sends the same steps to `tracewake serve` (`_server`). Either way,
`_steps` validates a step, and `_step_log` applies the guards and appends it to the chain. `_import` and
`_eval_log` read other tools' logs. Only the names in `__all__` are public.
"""

from tracewake.flight._errors import FlightError, GuardError
from tracewake.flight._flight import Flight
from tracewake.flight._remote import RemoteFlight
from tracewake.flight._steps import Step, StepState
from tracewake.records._chain.entries import Action, Decision, Declared, Guard, Observation, Result

__all__ = [
    "Action",
    "Decision",
    "Declared",
    "Flight",
    "FlightError",
    "Guard",
    "GuardError",
    "Observation",
    "RemoteFlight",
    "Result",
    "Step",
    "StepState",
]
