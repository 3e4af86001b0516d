"""What all the decoders of one import share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import Budget
from tracewake.exchange._import.sink import Actor, Sink
from tracewake.exchange._import.strace.doubts import Links, Order
from tracewake.exchange._import.strace.log import Log
from tracewake.exchange._import.strace.names import Names
from tracewake.exchange._import.strace.tasks import Task
from tracewake.policy._runtime import SYSTEM_FOLDERS
from tracewake.records._model import Detail
from tracewake.records._secrets import Secrets

_RUNTIME = tuple(f"{folder}/".encode() for folder in (*SYSTEM_FOLDERS, "/proc", "/sys", "/dev"))


@dataclass(slots=True)
class World:
    """It lasts from one step's log to the next."""

    sink: Sink
    workspace: bytes
    detail: Detail
    secrets: Secrets = field(default_factory=Secrets)
    names: Names = field(default_factory=Names)
    links: Links = field(default_factory=Links)
    on_connect: Callable[[bytes, Actor], None] = lambda address, actor: None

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
