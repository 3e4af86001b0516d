"""Tracewake's data directory (TRACEWAKE_HOME), which holds the user's runs and keys."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tracewake.records._errors import RecordError


def home() -> Path:
    if chosen := os.environ.get("TRACEWAKE_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("tracewake", appauthor=False)


def cache_folder() -> Path:
    """It is inside the data directory by default, which the default policy forbids an agent to change."""
    chosen = os.environ.get("TRACEWAKE_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else home() / "cache"


def make_home() -> None:
    """Create the data directory. Errors are ignored, because the record may be written elsewhere."""
    with suppress(OSError):
        home().mkdir(parents=True, exist_ok=True, mode=0o700)


def new_run_id() -> str:
    """Return a unique ID that sorts by time and is a valid directory name."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"


def default_record_path(run_id: str) -> Path:
    return home() / "runs" / run_id


def remember_latest(record: Path) -> None:
    """Point the `latest` symlink at this record, so that `find_run` finds it wherever it is."""
    with suppress(OSError):
        fresh = home() / f".latest-{os.urandom(4).hex()}"
        fresh.symlink_to(record.absolute())
        fresh.replace(home() / "latest")


def find_run(name: str | None) -> Path:
    """Resolve a path, a URL or a run ID to a record's local path. `latest` or None means the newest run."""
    if name is not None and "://" in name:
        from tracewake.records._support.remote import local_path

        return local_path(name)
    if name is not None and os.path.lexists(name):
        return Path(name)
    if name in (None, "latest"):
        if not os.path.exists(home() / "latest"):
            raise RecordError("there is no run yet; start one with: tracewake run -- COMMAND")
        return (home() / "latest").resolve()
    assert name is not None
    return default_record_path(name) if name and os.path.exists(default_record_path(name)) else Path(name)
