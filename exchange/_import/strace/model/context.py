"""What all the decoders of one import share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tracewake.exchange._import import limits
from tracewake.exchange._import.event_writer import Actor, Sink
from tracewake.exchange._import.limits import Budget
from tracewake.exchange._import.strace.checks.assumptions import Hindsight
from tracewake.exchange._import.strace.model.fs_model import Names
from tracewake.exchange._import.strace.model.tasks import Task
from tracewake.exchange._import.strace.parse.ff_order import Order
from tracewake.exchange._import.strace.parse.log import Log
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records._format.model import Detail
from tracewake.records._support.redaction import Secrets

_RUNTIME = tuple(f"{folder}/".encode() for folder in (*SYSTEM_FOLDERS, "/proc", "/sys", "/dev"))


@dataclass(slots=True)
class World:
    """It lasts from one step's log to the next."""

    sink: Sink
    workspace: bytes
    detail: Detail
    secrets: Secrets = field(default_factory=Secrets)
    names: Names = field(default_factory=Names)
    on_connect: Callable[[bytes, Actor], None] = lambda address, actor: None
    is_here: bool = False
    """The workspace on this machine may be the one that the log is about."""
    hindsight: Hindsight = field(init=False)

    def __post_init__(self) -> None:
        self.hindsight = Hindsight(self.workspace, self.names, self.is_here)

    def finish(self) -> None:
        for reason, source in self.hindsight.gaps():
            self.sink.gap(reason, source)

    def is_runtime(self, path: bytes) -> bool:
        """As in a traced run, bytes that move to or from these are not recorded."""
        if (path + b"/").startswith(_RUNTIME):
            return not path.startswith((self.workspace + b"/", b"/dev/shm/"))
        return not path.startswith(b"/")


@dataclass(slots=True)
class Scene:
    """For one log."""

    world: World
    log: Log
    order: Order | None
    tasks: dict[int, Task] = field(default_factory=dict)
    unreaped: dict[int, Task | None] = field(default_factory=dict)
    """Every child that nobody has waited for yet. Its task is kept only if `order` needs it."""
    live: Budget = field(
        default_factory=lambda: Budget(limits.LIVE_ITEMS, "tasks, descriptors and mappings at one time")
    )
