"""Calls that make, copy and free descriptors.

Close-on-exec needs no tracking: a call on a closed descriptor fails, and the next to get its number
replaces it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from tracewake.exchange._import.strace import syntax
from tracewake.exchange._import.strace.call import Call
from tracewake.exchange._import.strace.syntax import Unshown
from tracewake.exchange._import.strace.tasks import Descriptors, Held

_PASSED = re.compile(rb"%s|cmsg_type=SCM_(?:RIGHTS|PIDFD), cmsg_data=\[?" % syntax.STRING)


def make(call: Call) -> None:
    """The result is a descriptor of something that has no name."""
    if call.succeeded:
        call.hold(call.returned().number, Held())


@dataclass(frozen=True, slots=True)
class MakePair:
    position: int

    def __call__(self, call: Call) -> None:
        for match in syntax.DESCRIPTOR.finditer(call.argument(self.position)) if call.succeeded else ():
            call.hold(syntax.descriptor(match[0]).number, Held())


def duplicate(call: Call) -> None:
    if not call.succeeded or (call.name == "fcntl" and not call.argument(1).startswith(b"F_DUPFD")):
        return
    number = call.returned().number
    try:
        call.hold(number, call.descriptor(0))
    except Unshown:
        # A copy of an unknown descriptor is unknown, which matters only if it is used.
        call.task.descriptors.held.pop(number, None)


def close(call: Call) -> None:
    # Another thread's line about the number's next use may come before this one.
    if call.succeeded and not call.task.descriptors.shared:
        with suppress(Unshown):
            call.descriptor(0)
        call.hold(syntax.descriptor(call.argument(0)).number, None)


def close_range(call: Call) -> None:
    if not call.succeeded:
        return
    if b"UNSHARE" in call.argument(2):
        unshare(call)
    table = call.task.descriptors
    if b"CLOEXEC" not in call.argument(2) and not table.shared:
        first, last = (syntax.number(call.argument(at)) & 0xFFFFFFFF for at in (0, 1))
        table.held.update({number: None for number in table.held if first <= number <= last})


def unshare(call: Call) -> None:
    if (table := call.task.descriptors).shared:
        call.scene.live.take(len(table.held))
        call.task.cost += len(table.held)
        call.task.descriptors = Descriptors(dict(table.held))


def receive(call: Call) -> None:
    """recvmsg and recvmmsg, which can bring descriptors. Only -y says what those are."""
    message = call.argument(1) if call.succeeded else b""
    for start in _PASSED.finditer(message) if b"SCM_" in message else ():
        at = start.end()
        while not start[0].startswith(b'"') and (match := syntax.DESCRIPTOR.match(message, at)):
            shown, at = syntax.descriptor(match[0]), match.end() + len(b", ")
            if shown.label:
                call.hold(shown.number, call.view.labelled(shown))
            else:
                call.task.descriptors.held.pop(shown.number, None)
