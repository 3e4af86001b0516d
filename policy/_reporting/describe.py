"""Events and rulings in plain words. Everything returned here is safe to print."""

import re
import shlex
from collections.abc import Iterable

from msgspec import Struct

from tracewake.policy._activity.summary import contacted
from tracewake.policy._judging.rules import APPROVED, DEFAULT, DENY, PROBE, RUNTIME, UNCHARGED, PathRuling
from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictState, Violation
from tracewake.records import Event, Operation
from tracewake.records._format.events import OWN_ROOT, named_endpoints
from tracewake.records._support.text import decode, printable, short, size

_PHRASES = {
    Operation.OPEN_READ: ("opened {} for reading", "open {} for reading"),
    Operation.OPEN_WRITE: ("opened {} for writing", "open {} for writing"),
    Operation.READ: ("read {}", "read {}"),
    Operation.WRITE: ("wrote to {}", "write to {}"),
    Operation.MAP_READ: ("mapped {} for reading", "map {} for reading"),
    Operation.MAP_WRITE: ("mapped {} for writing", "map {} for writing"),
    Operation.CREATE: ("created {}", "create {}"),
    Operation.TRUNCATE: ("truncated {}", "truncate {}"),
    Operation.REMOVE: ("removed {}", "remove {}"),
    Operation.RENAME: ("renamed {}", "rename {}"),
    Operation.LINK: ("hard-linked {}", "hard-link {}"),
    Operation.SYMLINK: ("made the symlink {}", "make the symlink {}"),
    Operation.MKDIR: ("made the folder {}", "make the folder {}"),
    Operation.METADATA: ("looked at {}", "look at {}"),
    Operation.METADATA_WRITE: ("changed the attributes of {}", "change the attributes of {}"),
    Operation.EXECUTE: ("ran {}", "run {}"),
    Operation.CONNECT: ("connected to {}", "connect to {}"),
    Operation.SEND: ("sent a message to {}", "send a message to {}"),
    Operation.BIND: ("bound {}", "bind {}"),
    Operation.COMMIT: ("committed to {}", "commit to {}"),
    Operation.SNAPSHOT: ("took a snapshot of {}", "take a snapshot of {}"),
    Operation.SERVICE_REQUEST: ("sent {}", "send {}"),
    Operation.SERVICE_WRITE: ("had {} committed", "have {} committed"),
}
_FOLLOW_UPS = {
    Operation.OPEN_READ: {Operation.READ, Operation.MAP_READ},
    Operation.OPEN_WRITE: {Operation.CREATE, Operation.WRITE, Operation.MAP_WRITE, Operation.TRUNCATE},
}
"""For each kind of open, the later operations that make it redundant in a summary."""
_MAX_PHRASES = 6


def command_line(argv: Iterable[bytes]) -> str:
    return printable(shlex.join(map(decode, argv)))


def subject(event: Event, workspace: bytes) -> str:
    """Return the path, address or other object of an event, for a column in a list."""
    extra, operation = event.extra, event.operation
    if operation is Operation.SPAWN:
        return f"process {extra.child}"
    if operation is Operation.EXIT:
        return f"killed by {printable(extra.signal)}" if extra.signal else f"status {extra.status}"
    if operation in (Operation.GAP, Operation.REFUSED):
        return printable(extra.reason or event.call)
    if operation in (Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE):
        return printable(f"{event.call} {decode(event.path or b'')}") if event.call else "no request"
    if extra.lookup:
        return f"DNS lookup of {printable(extra.lookup[0])}"
    text = short(contacted(event), workspace)
    if event.target is not None:
        return f"{text} {'↔' if extra.exchange else '→'} {short(event.target, workspace)}"
    return text if extra.text is None else f"{text} → {printable(extra.text)}"


def sentence(event: Event, workspace: bytes) -> str:
    """Describe an event, as in `python3 wrote 21 B to public/extra.json`."""
    who, what = printable(event.program), subject(event, workspace)
    match event.operation:
        case Operation.SPAWN:
            return f"{who} started {what}"
        case Operation.EXIT:
            return f"{who} was {what}" if event.extra.signal else f"{who} exited with {what}"
        case Operation.GAP:
            return f"the evidence has a gap: {what}"
        case Operation.SNAPSHOT if event.extra.reason:
            return f"what {what} holds is unknown: {printable(event.extra.reason)}"
        case Operation.REFUSED:
            return f"{who} was refused {printable(event.call)}: {what}"
        case Operation.SERVICE_REQUEST if event.extra.reason:
            return f"{who} gave the service no whole request: {printable(event.extra.reason)}"
        case Operation.SERVICE_REQUEST:
            return f"{who} sent {what}, and the service answered {event.extra.status}"
        case Operation.READ | Operation.WRITE if event.completed and event.bytes:
            verb = "read {} from" if event.operation is Operation.READ else "wrote {} to"
            return f"{who} {verb.format(size(event.bytes))} {what}"
    return f"{who} {_phrase(event, what)}"


def _wording(event: Event) -> tuple[str, str]:
    if event.extra.lookup:
        return "looked up {}", "look up {}"
    return ("asked for {}", "ask for {}") if event.extra.requested else _PHRASES[event.operation]


def _phrase(event: Event, what: str) -> str:
    done, wanted = _wording(event)
    if event.extra.lookup and what != "it":
        what = printable(event.extra.lookup[0])
    if event.completed:
        return done.format(what)
    if event.errno == "EINPROGRESS":
        return f"began to {wanted.format(what)}"
    return f"tried to {wanted.format(what)} ({failure(event) or 'outcome not seen'})"


def failure(event: Event) -> str:
    """Return why the event's syscall failed: `blocked` or an errno. Empty if no failure was seen."""
    return "blocked" if event.extra.blocked else printable(event.errno or "")


def attempt(event: Event, workspace: bytes) -> str:
    """Describe what the event's syscall was to do, as in `open .env for reading`."""
    what = printable(event.extra.lookup[0]) if event.extra.lookup else subject(event, workspace)
    return _wording(event)[1].format(what)


def verb(event: Event) -> str:
    """Return the event's verb without its object. An open counts as a read or a write."""
    operation = {Operation.OPEN_READ: Operation.READ, Operation.OPEN_WRITE: Operation.WRITE}
    done, wanted = _PHRASES[operation[event.operation]] if event.operation in operation else _wording(event)
    text = done if event.completed else f"tried to {wanted}"
    return re.sub(r"( the (folder|symlink))? \{\}.*", "", text)


def some(items: Iterable[str], most: int = 3) -> str:
    """Join the first `most` distinct items, as in `a, b, c and 2 more`."""
    unique = list(dict.fromkeys(items))
    *others, last = [*unique[:most], f"{len(unique) - most:,} more"] if unique[most:] else unique
    return f"{', '.join(others)} and {last}" if others else last


def describe_resolution(event: Event, workspace: bytes) -> list[str]:
    """Describe each step, such as a symlink, from the path that the program gave to the file it reached."""
    extra = event.extra
    steps = [] if event.named is None else [f"named {printable(event.named)}"]
    for link, text in extra.links:
        if link.startswith(OWN_ROOT + b"/"):
            inside = printable(link.removeprefix(OWN_ROOT))
            steps.append(f"in its own sandbox, {inside} is {short(text, workspace)}")
        else:
            steps.append(f"{short(link, workspace)} is a symlink to {printable(text)}")
    if extra.via and event.path:
        steps.append(f"{short(extra.via, workspace)} is a hard link to {short(event.path, workspace)}")
    steps += [f"the same file is or was {short(origin, workspace)}" for origin in extra.origins]
    if extra.hosts and event.path:
        names = some(map(printable, named_endpoints(event)))
        steps.append(f"{printable(event.path)} was looked up as {names}")
    if extra.carried:
        steps.append("it moved with a folder above it")
    if extra.interpreter:
        steps.append("a script named it as its interpreter")
    return steps


def describe_rule(finding: PathRuling, workspace: bytes) -> str:
    """Describe the rule that allowed or forbade one path of an event, or the grant that was missing."""
    path, rule = short(finding.path, workspace), finding.rule
    pattern = printable(finding.pattern or "")
    if finding.objection:
        prefix = "" if rule in ("service", "databases") else f"{rule}: "
        return printable(prefix + finding.objection)
    if finding.link:
        path = f"{short(finding.link, workspace)}, which leads to {path}"
    if rule == DENY:
        return f'the deny rule "{pattern}" covers {path}'
    if not finding.permitted and pattern:
        return f'the {rule} rule "{pattern}" leaves out {path}'
    if not finding.permitted:
        return f"no {'mkdir or write' if rule == 'mkdir' else rule} rule covers {path}"
    return {
        RUNTIME: f"the runtime baseline allows it ({pattern})",
        PROBE: "it is only a probe, and no deny rule names it",
        DEFAULT: "it is allowed by default",
        APPROVED: f"the policy forbids {path}, and a person allowed it when asked",
        "open": "it was judged when the file was opened, under the name that it had then",
        "service": "the policy's service listens there",
        UNCHARGED: f"the policy forbids {path} to the agent, but this is {pattern}, which is not charged",
    }.get(rule, f'the {rule} rule "{pattern}" allows it')


def label(layer: Layer, verdict: LayerVerdict) -> str:
    """A verdict in a few words, as in `✗ rejected at 39`."""
    word = verdict.state.value
    if layer is Layer.EVIDENCE:
        word = {VerdictState.ACCEPTED: "valid", VerdictState.PENDING: "valid so far"}.get(verdict.state, word)
    elif verdict.state is VerdictState.PENDING and verdict.progress:
        word = verdict.progress
    return f"{verdict.state.symbol} {word}" + (f" at {verdict.seq}" if verdict.seq else "")


class ViolationSummary(Struct, frozen=True):
    """The text for all of one program's violations of one rule at one path."""

    seq: int
    action: str
    resolution: tuple[str, ...]
    rule: str


def summarize_violations(violations: Iterable[Violation], workspace: bytes) -> list[ViolationSummary]:
    """Return one summary for each program, rule and path, however many syscalls were involved."""
    groups: dict[object, list[Violation]] = {}
    for violation in violations:
        event = violation.event
        method = event.call if event.extra.journal is not None else None
        groups.setdefault((event.program, method, violation.finding), []).append(violation)
    return [_summarize(group, workspace) for group in groups.values()]


def _summarize(group: list[Violation], workspace: bytes) -> ViolationSummary:
    done = {violation.event.operation for violation in group if violation.event.completed}
    phrases: dict[str, None] = {}
    mentioned: set[str] = set()
    for event in (violation.event for violation in group):
        if event.completed and done & _FOLLOW_UPS.get(event.operation, set()):
            continue
        what = subject(event, workspace)
        if _phrase(event, what) not in phrases:
            phrases[_phrase(event, "it" if what in mentioned else what)] = None
        mentioned.add(what)
    first = group[0]
    action = f"{printable(first.event.program)} {some(list(phrases)[:_MAX_PHRASES], _MAX_PHRASES)}"
    way = describe_resolution(first.event, workspace)[first.event.named is not None :]
    return ViolationSummary(first.seq, action, tuple(way), describe_rule(first.finding, workspace))
