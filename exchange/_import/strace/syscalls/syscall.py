"""One logged call, and the ways in which a decoder reads it and reports on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.checks.assumptions import FILTERED
from tracewake.exchange._import.strace.model.context import Scene
from tracewake.exchange._import.strace.model.fs_model import Name
from tracewake.exchange._import.strace.model.resolver import Last, Reached, View
from tracewake.exchange._import.strace.model.tasks import Held, Task
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import Parsed, Shown, Unshown
from tracewake.records import Operation
from tracewake.records._format.events import NO_EXTRA, Extra, Source
from tracewake.records._support.text import decode

MISSING = ("ENOENT", "ENOTDIR")
_UNORDERED = (
    "files from strace -ff with no -tt do not show whether a name was changed before another task used it"
)
_BY_DESCRIPTOR = frozenset({Operation.READ, Operation.WRITE})


class Pointless(Unshown):
    """The arguments name nothing, so a failure reached nothing."""


@dataclass(frozen=True, slots=True)
class Place:
    """Where among a call's arguments a file is given. Each number is the position of an argument."""

    name: int | None = None
    directory: int | None = None
    """With no `name`, the descriptor of the file itself."""
    last: Last = Last.FOLLOW
    flags: int | None = None
    name_is_optional: bool = False


class Call:
    __slots__ = ("errno", "name", "names", "parsed", "scene", "source", "task", "value", "view", "world")

    def __init__(self, scene: Scene, task: Task, parsed: Parsed, source: Source) -> None:
        self.scene, self.task, self.parsed, self.source = scene, task, parsed, source
        self.name, self.value, self.errno = parsed.name, parsed.value, parsed.errno
        self.world, self.names, self.view = scene.world, scene.world.names, View(scene, task)

    @property
    def succeeded(self) -> bool:
        return self.value is not None

    def argument(self, position: int) -> bytes:
        if position >= len(self.parsed.arguments):
            raise Unshown("the log does not show all its arguments")
        return self.parsed.arguments[position]

    def string(self, position: int) -> bytes:
        text = arguments.whole_string(self.argument(position))
        if len(text) > limits.PATH_BYTES or b"\0" in text:
            raise Unshown("the name that it gave is not a path")
        return text

    def returned(self) -> Shown:
        """The result, as a descriptor."""
        return arguments.descriptor(b"%d%s" % (self.value or 0, self.parsed.label))

    def hold(self, number: int, held: Held | None) -> None:
        if number not in self.task.descriptors.held:
            self.scene.live.take(1)
            self.task.cost += 1
        self.task.descriptors.held[number] = held

    def descriptor(self, position: int) -> Held:
        shown, table = arguments.descriptor(self.argument(position)), self.task.descriptors
        was_closed = shown.number in table.held and table.held[shown.number] is None and not table.shared
        if was_closed and (shown.label or b"").startswith((b"/", b"socket:", b"TCP", b"UDP", b"UNIX")):
            self.gap(f"{FILTERED}: a descriptor is used that no call has opened")
        return self.view.descriptor(shown)

    def start(self, place: Place) -> Name:
        """The folder that a relative name starts from."""
        if place.directory is None:
            return self.view.folder()
        if not (name := self.descriptor(place.directory).name):
            raise Pointless("the log does not show the folder that its name starts from")
        return name

    def locate(self, place: Place, last: Last | None = None) -> Reached:
        # strace writes a stat's flags when it returns, which it may never do.
        flags = b"".join(self.parsed.arguments[place.flags :][:1]) if place.flags else b""
        if place.name is None or (
            (place.name_is_optional or b"AT_EMPTY_PATH" in flags)
            and self.argument(place.name) in (b"NULL", b'""')
        ):
            return Reached(self.descriptor(place.directory or 0))
        if not (text := self.string(place.name)):
            raise Pointless("the name that it gave is empty")
        if b"AT_SYMLINK_" in flags:
            last = Last.KEEP if b"AT_SYMLINK_NOFOLLOW" in flags else Last.FOLLOW
        # An absolute name needs no start, but -y may be telling the working folder in passing.
        tells = place.directory is not None and self.argument(place.directory).startswith(b"AT_FDCWD<")
        start = self.start(place) if tells or not text.startswith(b"/") else self.names.root
        return self.view.resolve(start, text, last or place.last)

    def report(
        self,
        operation: Operation,
        file: Reached,
        target: bytes | None = None,
        count: int | None = None,
        *,
        by_name: bool = False,
        creating: bool = False,
        **extra: Any,
    ) -> None:
        """Report on a file's content or attributes, or with `by_name` on the name alone."""
        path = reached = self.view.as_self(file.path) if file.path.startswith(b"/proc/") else file.path
        if file.name and not by_name and ((known := file.name.file).linked or known.moved):
            if known.linked and known.origins and path not in known.origins:
                extra["via"], path = path, known.origins[0]
            if not known.made and (origins := tuple(name for name in known.origins if name != path)):
                extra["origins"] = origins
            if known.moved and operation in _BY_DESCRIPTOR:
                extra["moved"] = True
        if file.links:
            extra["links"] = file.links
        if self.errno is None and not self.succeeded:
            extra["unconfirmed"] = True
        elif self.errno in MISSING and (creating or (target and file.name and file.name.exists)):
            extra["no_probe"] = True
        if operation is not Operation.METADATA:
            self.rely_on(file, trusting=operation is not Operation.EXECUTE)
            if file.name and not by_name:
                self.world.hindsight.used(file.name, self.source)
        named = file.named or reached
        self.world.sink.event(
            self.task.process,
            self.source,
            self.name,
            operation,
            path,
            Extra(**extra) if extra else NO_EXTRA,
            errno=self.errno,
            named=None if named == path else named,
            target=target,
            bytes=count,
        )

    def rely_on(self, file: Reached, *, trusting: bool = True) -> None:
        """Note what the way to a file takes for granted."""
        world, order = self.world, self.scene.order
        if trusting and self.errno not in (*MISSING, "EEXIST"):
            for name in (name for start in file.assumed for name in start.upwards()):
                if not (name.file.plain or world.is_runtime(name.path)):
                    world.hindsight.passed(name, self.source)
        if order and file.name and not world.is_runtime(file.path):
            paths = [*(name.path for name in file.name.upwards()), *(link for link, _ in file.links)]
            if not order.use(self.task, paths):
                self.gap(_UNORDERED)

    def missed(self, name: Name) -> None:
        """The kernel found nothing there."""
        self.world.hindsight.saw(name, False, self.source)
        if name.exists is None:
            name.exists = False

    def redirects(self, name: Name) -> None:
        """The name now leads to another file than a task that had not seen this call would think."""
        if self.scene.order and not self.scene.order.change(self.task, name.path):
            self.gap(_UNORDERED)

    def gap(self, reason: str) -> None:
        self.world.sink.gap(reason, self.source, self.task.process, self.name)

    def unshown(self, what: str) -> None:
        self.gap(f"{decode(self.task.process.program)} called {self.name}, and {what}")


Decoder = Callable[[Call], None]
