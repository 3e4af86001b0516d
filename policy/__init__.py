"""policy.json, and the five verdict layers as a pure function of a record and a policy.

`Rules` gives a ruling on one event and holds no state. `Judge` folds a record's events and journal
into the layers, and can be fed as the record grows, so the same code judges live runs, saved runs
and what-if policies. Nothing here executes anything or needs Linux.

The names below are public. Modules that start with an underscore are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracewake.policy._config.loader import Policy, PolicyError, load_policy
    from tracewake.policy._judging.verdict import Review, Violation
    from tracewake.policy._review.judge import review
    from tracewake.policy._review.verify import Verification, verify

__all__ = ["Policy", "PolicyError", "Review", "Verification", "Violation", "load_policy", "review", "verify"]

_MODULES = {
    **dict.fromkeys(("Policy", "PolicyError", "load_policy"), "_config.loader"),
    **dict.fromkeys(("Review", "Violation"), "_judging.verdict"),
    **dict.fromkeys(("Verification", "verify"), "_review.verify"),
    "review": "_review.judge",
}


def __getattr__(name: str) -> object:
    # The observer's process imports this package too, and needs only the rules.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
