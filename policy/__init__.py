"""Reads policy.json, and computes the five verdict layers from a record and a policy.

`PolicyRules` judges one event. `Judge` combines those rulings into the layers, and can be fed as a record
grows, so the same code judges live and saved runs. Nothing here runs a command or needs Linux.

Each subpackage imports only those before it: `_parsing`, `_matching`, `_config`, `_activity`, `_judging`,
`_reporting`, `_warnings`, `_review`, `_tools`. Only the names in `__all__` are public.

To add a policy key:

1. Parse it in `_config/loader.py` (`_KEYS`, a field of `Policy`, `_policy`), and add it to
   `policy.schema.json`. Without the key, a stored record must keep its verdict.
2. Enforce it. A key about single events goes in `_judging/rules.py` (`Permission`, `REQUIRED_PERMISSION`,
   `PolicyRules.__init__`), and one about final files in `_judging/artifact_rules.py`, `final_files.py` and
   `Policy.asks_about_artifacts`. Any other needs a module in `_judging/` that `_review/judge.py` feeds.
3. If events can break it, word those violations in `_reporting/describe.py`. If it holds patterns, list it
   in `_warnings/entries.py`, `_tools/check.py` and `_tools/explain.py`.
4. Test it in `tests/policy/`. Add it to `EVERY_KEY` in tests/support/policies.py and to the policy reference.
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
    # Imported on first use: the observer imports this package too, and needs only the rules.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
