"""policy.json, and the five verdict layers as a pure function of a record and a policy.

`Rules` gives a ruling on one event and holds no state. `Judge` folds a record's events and journal
into the layers, and can be fed as the record grows, so the same code judges live runs, saved runs
and what-if policies. Nothing here executes anything or needs Linux.

The names below are public. Modules that start with an underscore are not.
"""

from tracewake.policy._document import Policy, PolicyError, load_policy
from tracewake.policy._judge import review
from tracewake.policy._verdict import Review, Violation

__all__ = ["Policy", "PolicyError", "Review", "Violation", "load_policy", "review"]
