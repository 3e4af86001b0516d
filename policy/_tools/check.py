"""Finds what a well-formed policy cannot have meant."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from tracewake.policy._addresses import _Range, is_address, parse_range
from tracewake.policy._document import Policy
from tracewake.policy._patterns import EXCEPT, Places
from tracewake.policy._rules import DENY, Need, Rules
from tracewake.policy._tools.demands import impossible_demands
from tracewake.policy._tools.explain import SANDBOX
from tracewake.policy._tools.samples import IN_PLACE, idle_exceptions, samples, shadowed
from tracewake.records._text import encode

_DENIED = 'the deny rule "{}" forbids all that it covers'
_MAX_NAME_BYTES = 255
_MAX_COMPARED_ADDRESSES = 1000
_NEVER = {
    r"\$\{?[A-Z_]{2,}\b|%[A-Z_]{2,}%": "variables are not expanded; write ~ for the home, or the path itself",
    r"\A~[a-z_][\w-]*/": "only ~/ is expanded; write the absolute path",
    r"\A[A-Za-z]:/": "it is a Windows path, and commands run on Linux",
    r"\A\w+://": "it is a URL; rules name files, or an IP address and a port",
    r"\A\^|\.[*+]\$\Z": "it is a regular expression; patterns have *, ** and ?",
    r"\A['\"“].*['\"”]\Z": "its quotes are taken as part of the name",
    r"[\u200b-\u200f\u2060\ufeff]": "it holds an invisible character",
    r"\A/var/run/(?!nscd/)": "/var/run is a symlink, and rules are held against the real path, in /run",
    r"\A/dev/fd/|\A/proc/self/(cwd|root)/": "that is a symlink, and rules are held against the real path",
}


@dataclass(frozen=True)
class Mistake:
    key: str
    kind: str
    """`never_matches`, `shadowed` or `impossible`."""
    problem: str

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


def check(policy: Policy, folder: Path) -> list[Mistake]:
    """`folder` is the workspace on this machine, which shows what is a folder or a symlink."""
    found = {mistake.key: mistake for mistake in _never_matching(policy, folder)}
    # ~ is /tmp only in a sandbox, so a mistake counts if it is one there and in place too.
    sandboxed = {mistake.key for mistake in _shadowed(policy, SANDBOX)}
    for mistake in _shadowed(policy, IN_PLACE):
        if mistake.key in sandboxed:
            found.setdefault(mistake.key, mistake)
    impossible = impossible_demands(policy, (SANDBOX, IN_PLACE))
    return [*found.values(), *(Mistake(key, "impossible", problem) for key, problem in impossible)]


def _path_lists(policy: Policy) -> dict[str, Sequence[str]]:
    keys = ("read", "write", "mkdir", "execute", "metadata", DENY)
    return {key: getattr(policy, key) or () for key in keys}


def _never_matching(policy: Policy, folder: Path) -> Iterator[Mistake]:
    canaries = {f"canaries[{number}].never_in": it.never_in for number, it in enumerate(policy.canaries)}
    lists = _path_lists(policy) | canaries | {"connect": policy.connect, "bind": policy.bind or ()}
    for key, patterns in lists.items():
        for position, pattern in enumerate(patterns):
            if cause := _why_never(key, pattern.removeprefix(EXCEPT), folder):
                yield Mistake(f"{key}[{position}]", "never_matches", f'"{pattern}" can never match: {cause}')


def _why_never(key: str, pattern: str, folder: Path) -> str | None:
    if is_address(pattern):
        is_misplaced = key not in ("connect", "bind", DENY) and parse_range(pattern)
        return "it is an address, which belongs under connect" if is_misplaced else None
    if key == "bind":
        return "binding a socket's path needs a write rule, and bind holds only addresses"
    if key == "connect" and re.fullmatch(r"\d+", pattern):
        return f'it is taken for a socket\'s path; for the port, write "localhost:{pattern}"'
    if cause := next((cause for shape, cause in _NEVER.items() if re.search(shape, pattern)), None):
        return cause
    if key == DENY and re.fullmatch(r"[\w*.-]+\.\w+:(\d+|\*)|(\d+\.){3}\d+(/\d+)?|localhost", pattern):
        return "it is taken for a file; an address needs an IP address or a range, and a port or *"
    for name in pattern.split("/"):
        if len(encode(re.sub(r"\*|\[[^\]]{0,300}\]", "", name))) > _MAX_NAME_BYTES:
            return f"no file's name is longer than {_MAX_NAME_BYTES} bytes"
        if name.rfind("[") > name.rfind("]"):
            return "its [ is never closed; write a real one as [[]"
        if (ends := re.search(r"\[(.)-(.)\]", name)) and ends[1] > ends[2]:
            return f"the range {ends[0]} runs backwards"
    return _why_not_here(key, pattern, folder)


def _why_not_here(key: str, pattern: str, folder: Path) -> str | None:
    if pattern.startswith(("/", "~")):
        return None
    names = SANDBOX.split(pattern)[1] + ["**"] * pattern.endswith("/")
    plain = list(takewhile(lambda name: not re.search(r"[*?[]", name), names))
    # A symlink's own name does count for whoever replaces or removes it.
    for depth in range(1, len(plain) + (len(plain) < len(names) or key in ("read", "execute"))):
        if os.path.islink(link := folder.joinpath(*plain[:depth])):
            return f"{'/'.join(plain[:depth])} is a symlink to {os.readlink(link)}; name what it leads to"
    if key == "read" and plain == names and os.path.isdir(folder.joinpath(*names)):
        return f'it is a folder; for the files in it, write "{pattern}/**"'
    return None


def _shadowed(policy: Policy, places: Places) -> Iterator[Mistake]:
    rules = Rules(policy, places)
    for key, patterns in _path_lists(policy).items():
        for position, pattern in enumerate(patterns if key != DENY and policy.deny else ()):
            if cause := _denial(rules, pattern):
                yield _hidden(key, position, pattern, cause)
        for position in idle_exceptions(patterns):
            yield _hidden(key, position, patterns[position], "an exception must follow what it takes from")
        for position, other in shadowed(patterns, places, names_cover_below=key == DENY).items():
            if not is_address(patterns[position]) and not is_address(patterns[other]):
                yield _hidden(key, position, patterns[position], _covering(key, other, patterns))
    denied = {pattern: parse_range(pattern) for pattern in filter(is_address, policy.deny)}
    for key, addresses in (("connect", policy.connect), ("bind", policy.bind or ())):
        yield from _shadowed_addresses(key, addresses[:_MAX_COMPARED_ADDRESSES], denied, rules)


def _denial(rules: Rules, pattern: str) -> str | None:
    first, *others = (rules.check(Need.READ, path) for path in samples(pattern, rules.places))
    is_denied = first.rule == DENY and all((it.rule, it.pattern) == (DENY, first.pattern) for it in others)
    if is_denied and not pattern.startswith(EXCEPT) and "[!" not in str(first.pattern):
        return _DENIED.format(first.pattern)
    return None


def _shadowed_addresses(
    key: str, patterns: Sequence[str], denied: dict[str, _Range | None], rules: Rules
) -> Iterator[Mistake]:
    ranges = list(map(parse_range, patterns))
    for position, (pattern, own) in enumerate(zip(patterns, ranges, strict=True)):
        denial = next((text for text, it in denied.items() if text == pattern or _holds(it, own)), None)
        is_path = not is_address(pattern) and pattern != "*"
        if cause := _denial(rules, pattern) if is_path else denial and _DENIED.format(denial):
            yield _hidden(key, position, pattern, cause)
        for other, wider in enumerate(ranges):
            if _holds(wider, own) and (other < position or not _holds(own, wider)):
                yield _hidden(key, position, pattern, _covering(key, other, patterns))
                break


def _holds(wider: _Range | None, own: _Range | None) -> bool:
    if not (wider and own and wider.port in (None, own.port)):
        return False
    return all(any(it[0] in outer and it[-1] in outer for outer in wider.networks) for it in own.networks)


def _covering(key: str, other: int, patterns: Sequence[str]) -> str:
    return f'{key}[{other}], "{patterns[other]}", covers all that it does'


def _hidden(key: str, position: int, pattern: str, cause: str) -> Mistake:
    return Mistake(f"{key}[{position}]", "shadowed", f'"{pattern}" has no effect: {cause}')
