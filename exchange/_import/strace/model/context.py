"""What all the decoders of one import share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tracewake.exchange._import import limits
from tracewake.exchange._import.event_writer import EventProcess, EventWriter
from tracewake.exchange._import.limits import ImportBudget
from tracewake.exchange._import.strace.model.assumptions import AssumptionCheck
from tracewake.exchange._import.strace.model.ff_order import CrossProcessOrder
from tracewake.exchange._import.strace.model.fs_model import FileSystemModel
from tracewake.exchange._import.strace.model.tasks import LoggedTask
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records._format.model import DetailLevel
from tracewake.records._support.redaction import SecretRedactor

_RUNTIME = tuple(f"{folder}/".encode() for folder in (*SYSTEM_FOLDERS, "/proc", "/sys", "/dev"))


@dataclass(slots=True)
class ImportContext:
    """The state of a whole import, which lasts from one step's log to the next."""

    sink: EventWriter
    workspace: bytes
    detail: DetailLevel
    secrets: SecretRedactor = field(default_factory=SecretRedactor)
    names: FileSystemModel = field(default_factory=FileSystemModel)
    on_connect: Callable[[bytes, EventProcess], None] = lambda address, actor: None
    is_local: bool = False
    """Whether the workspace's path exists on this machine, so that its files can be consulted."""
    assumptions: AssumptionCheck = field(init=False)

    def __post_init__(self) -> None:
        self.assumptions = AssumptionCheck(self.workspace, self.names, self.is_local)

    def finish(self) -> None:
        for reason, source in self.assumptions.gaps():
            self.sink.gap(reason, source)

    def is_runtime(self, path: bytes) -> bool:
        """Whether this is a system file or has no path. As in a traced run, its I/O is not recorded."""
        if (path + b"/").startswith(_RUNTIME):
            return not path.startswith((self.workspace + b"/", b"/dev/shm/"))
        return not path.startswith(b"/")


@dataclass(slots=True)
class LogContext:
    """The state of one log."""

    import_context: ImportContext
    log: StraceLog
    order: CrossProcessOrder | None
    tasks: dict[int, LoggedTask] = field(default_factory=dict)
    unreaped: dict[int, LoggedTask | None] = field(default_factory=dict)
    """The children that no wait4 has reaped yet, by pid. The task is stored only if `order` needs it."""
    live: ImportBudget = field(
        default_factory=lambda: ImportBudget(limits.LIVE_ITEMS, "tasks, descriptors and mappings at one time")
    )
