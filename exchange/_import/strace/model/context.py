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
    """It lasts from one step's log to the next."""

    sink: EventWriter
    workspace: bytes
    detail: DetailLevel
    secrets: SecretRedactor = field(default_factory=SecretRedactor)
    names: FileSystemModel = field(default_factory=FileSystemModel)
    on_connect: Callable[[bytes, EventProcess], None] = lambda address, actor: None
    is_here: bool = False
    """The workspace on this machine may be the one that the log is about."""
    assumptions: AssumptionCheck = field(init=False)

    def __post_init__(self) -> None:
        self.assumptions = AssumptionCheck(self.workspace, self.names, self.is_here)

    def finish(self) -> None:
        for reason, source in self.assumptions.gaps():
            self.sink.gap(reason, source)

    def is_runtime(self, path: bytes) -> bool:
        """As in a traced run, bytes that move to or from these are not recorded."""
        if (path + b"/").startswith(_RUNTIME):
            return not path.startswith((self.workspace + b"/", b"/dev/shm/"))
        return not path.startswith(b"/")


@dataclass(slots=True)
class LogContext:
    """For one log."""

    import_context: ImportContext
    log: StraceLog
    order: CrossProcessOrder | None
    tasks: dict[int, LoggedTask] = field(default_factory=dict)
    unreaped: dict[int, LoggedTask | None] = field(default_factory=dict)
    """Every child that nobody has waited for yet. Its task is kept only if `order` needs it."""
    live: ImportBudget = field(
        default_factory=lambda: ImportBudget(limits.LIVE_ITEMS, "tasks, descriptors and mappings at one time")
    )
