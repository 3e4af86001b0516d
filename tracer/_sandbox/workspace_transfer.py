"""Takes the workspace in and sends it back as parcels, from inside a sandbox."""

import os
import stat
from collections.abc import Callable

from msgspec import Struct

from tracewake.records import TracewakeError
from tracewake.records._support.text import printable, size
from tracewake.tracer._config.sandbox_paths import NOBODY, WORKSPACE, become
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.messages import ObserverCommand, StartRun
from tracewake.tracer._ipc.tree_transfer import TreeTransferError, TreeUnpacker, pack
from tracewake.tracer._kernel import tree

_WORKSPACE = os.fsencode(WORKSPACE)


def take_in(channel: MessageChannel[ObserverCommand], start: StartRun) -> None:
    """The workspace comes first, then each copy, which belongs to root and which nobody can write."""
    limit = start.spec.limits.disk_bytes
    _as_candidate(lambda: _unpack(channel, TreeUnpacker(_WORKSPACE, limit), "the workspace"))
    for path in start.sandbox.copies:
        _unpack(channel, TreeUnpacker(path, limit, public=True), printable(path))


def send_back(send: Callable[[Struct], None], start: StartRun) -> str | None:
    """Returns what went wrong, if anything did."""
    if not start.sandbox.sends_back:
        return None
    # Holes take no room in the sandbox, and would take all of theirs on the way out.
    files = {found.st_ino: found.st_size for _, found in tree.walk(_WORKSPACE) if stat.S_ISREG(found.st_mode)}
    if (limit := start.spec.limits.disk_bytes) and sum(files.values()) > limit:
        return f"its files are longer than the limit of {size(limit)} (--max-disk)"
    try:
        for piece in pack(_WORKSPACE):
            send(piece)
    except TreeTransferError as error:
        return str(error)
    return None


def _unpack(channel: MessageChannel[ObserverCommand], unpacker: TreeUnpacker, what: str) -> None:
    try:
        while not unpacker.take(channel.receive()):
            pass
    except TreeTransferError as error:
        raise TracewakeError(f"cannot copy {what}: {error}") from error


def _as_candidate(action: Callable[[], None]) -> None:
    """A container's observer may neither chown nor write in the candidate's folders, so a child does it."""
    complaints, complainer = os.pipe()
    if (pid := os.fork()) == 0:
        status = 1
        try:
            become(NOBODY)
            action()
            status = 0
        except TracewakeError as error:
            os.write(complainer, printable(str(error)).encode())
        finally:
            os._exit(status)
    os.close(complainer)
    with open(complaints, "rb") as file:
        complaint = file.read().decode()
    if os.waitpid(pid, 0)[1]:
        raise TracewakeError(complaint or "cannot copy the workspace: it was cut off, or passed --max-memory")
