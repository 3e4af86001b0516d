"""policy.json, and the five verdict layers as a pure function of a record and a policy.

`Rules` gives a ruling on one event and holds no state. `Judge` folds a record's events and journal
into the layers, and can be fed as the record grows, so the same code judges live runs, saved runs
and what-if policies. Nothing here executes anything or needs Linux.

The names below are public. Modules that start with an underscore are not.
"""

from typing import TYPE_CHECKING

from tracewake.policy._document import Policy, PolicyError, load_policy
from tracewake.policy._judge import review
from tracewake.policy._verdict import Review, Violation

if TYPE_CHECKING:
    from tracewake.policy._verify import Verification, verify

__all__ = ["Policy", "PolicyError", "Review", "Verification", "Violation", "load_policy", "review", "verify"]


def __getattr__(name: str) -> object:
    # The observer's process imports this package too, and should not wait for the cryptography.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tracewake.policy import _verify

    return getattr(_verify, name)
