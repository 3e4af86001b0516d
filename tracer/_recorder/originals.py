"""Makes the store of originals for a run in place, and says at the end what could not be saved."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tracewake.policy._config.presets import PRESETS, STATE_IN_WORKSPACE, TEMPORARY_STATE, TOOL_CACHES
from tracewake.records._originals.store import OriginalsStore, UndoError, prune, run_limit, store_folder
from tracewake.records._storage.store import DirectoryStore
from tracewake.records._support.text import encode, printable
from tracewake.tracer._config.sandbox_settings import OriginalsSettings, SandboxSettings

if TYPE_CHECKING:
    from tracewake.tracer._recorder.host_policy import HostPaths

_MAX_NAMED_FILES = 5


def originals_settings(host: "HostPaths", agents: Iterable[str]) -> OriginalsSettings | None:
    """Return None if the user has switched saving off. `with_store` fills in the store."""
    if (limit := run_limit()) == 0:
        return None
    own = host.with_relocated(path for name in agents if name in PRESETS for path in PRESETS[name].paths)
    every = [path for preset in PRESETS.values() for path in preset.paths]
    caches = [pattern for pattern in TOOL_CACHES if not pattern.startswith("/**")]
    return OriginalsSettings(
        limit=limit,
        own_state=tuple(map(encode, (*own, *STATE_IN_WORKSPACE, *TEMPORARY_STATE))),
        others_state=tuple(map(encode, host.with_relocated((*every, *caches)))),
    )


def with_store(sandbox: SandboxSettings, run_id: str, warn: Callable[[str], None]) -> SandboxSettings:
    """Make the run's store. If that fails, as when the data directory is read-only, the run goes on."""
    assert sandbox.originals
    try:
        store = OriginalsStore.create(run_id)
    except OSError as error:
        warn(_cannot_write(error))
        return replace(sandbox, originals=None)
    return replace(sandbox, originals=replace(sandbox.originals, store=bytes(store.path)))


def complete_store(settings: OriginalsSettings, record: Path, warn: Callable[[str], None]) -> None:
    """Bind the store to the record, which must have begun, and prune older stores."""
    store = OriginalsStore(Path(os.fsdecode(settings.store)))
    try:
        store.bind_to(DirectoryStore(record))
    except OSError as error:
        warn(_cannot_write(error))
    with suppress(OSError):  # Another run is pruning too.
        prune(settings.limit, keep=store)


def _cannot_write(error: OSError) -> str:
    return f"warning: this run cannot be undone: cannot write in {store_folder()}: {error.strerror}"


def unsaved_notes(settings: OriginalsSettings) -> Iterator[str]:
    try:
        summary = OriginalsStore(Path(os.fsdecode(settings.store))).summary()
    except (OSError, UndoError):
        summary = None
    if summary is None:
        yield "warning: the store of originals could not be completed, so undo may leave some files alone"
        return
    for path, reason in summary.unsaved[:_MAX_NAMED_FILES]:
        yield f"warning: undo cannot restore {printable(path)}, which was not saved: {reason}"
    if more := len(summary.unsaved[_MAX_NAMED_FILES:]):
        yield f"warning: nor {more:,} more files; `tracewake undo latest --dry-run` names them all"
