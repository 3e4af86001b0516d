"""A policy's patterns as one flat list, and the result type for a mistake in one of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tracewake.policy._config.loader import Policy
from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._judging.rules import DENY, Permission
from tracewake.policy._matching.paths import EXCEPT

PERMISSION_OF_KEY = {DENY: Permission.READ, **{need.value: need for need in Permission}}


@dataclass(frozen=True)
class Mistake:
    key: str
    kind: str
    """`never_matches`, `symlink`, `bypassed`, `impossible` or `shadowed`. All but the last are warnings."""
    problem: str

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class PolicyEntry(NamedTuple):
    key: str
    """The policy key of the list that holds the entry."""
    label: str
    """The entry's location for messages, as in `deny[2]`."""
    text: str

    @property
    def pattern(self) -> str:
        return self.text.removeprefix(EXCEPT)

    @property
    def forbids(self) -> bool:
        return self.key in PERMISSION_OF_KEY and (self.key == DENY) != self.text.startswith(EXCEPT)

    @property
    def permission(self) -> Permission:
        return PERMISSION_OF_KEY[self.key]

    def mistake(self, kind: str, problem: str) -> Mistake:
        return Mistake(self.label, kind, f'"{self.text}" {problem}')


def entries_of(policy: Policy) -> Iterator[PolicyEntry]:
    lists = {key: getattr(policy, key) or () for key in (*map(str, Permission), DENY, "only_outputs_in")}
    for key in ("read", "write", "connect", "exclude"):
        own = getattr(policy.runtime, key)
        if policy.dialect is None and own != getattr(RuntimeBaseline(), key):
            lists[f"runtime.{key}"] = own
    for key, patterns in lists.items():
        yield from (PolicyEntry(key, f"{key}[{at}]", text) for at, text in enumerate(patterns))
    for number, canary in enumerate(policy.canaries):
        for at, text in enumerate(canary.never_in):
            yield PolicyEntry("never_in", f"canaries[{number}].never_in[{at}]", text)
    for key in ("outputs", "databases"):
        yield from (PolicyEntry(key, f"{key}.{name}", name) for name in getattr(policy, key))
