"""Pins and rechecks what a plan depends on besides its own files: Tracewake's code and a local model."""

from importlib.metadata import version
from pathlib import Path

from msgspec import Struct

from tracewake.evals._cohort import files
from tracewake.evals._cohort.ledger import Ledger
from tracewake.evals._cohort.plan import CohortError
from tracewake.records._support import data_dir
from tracewake.records._support.hashing import file_sha256

_PACKAGES = ("tracewake", "inspect-ai", "mcp", "tokenizers")
_FOLDERS = ("records", "policy", "tracer", "flight", "controls", "evals")
_ROOT = Path(__file__).parents[2]


class LocalPaths(Struct, frozen=True):
    """Where a study and its model are on this machine. Stored in the data directory, and never published."""

    sources: dict[str, str] = {}
    """The path of each original file, by the name of its copy in the cohort."""
    model_files: str | None = None


def harness() -> dict[str, str]:
    """Returns each package's version, and one hash of the source in each of Tracewake's folders."""
    found = {name: version(name) for name in _PACKAGES}
    for folder in _FOLDERS:
        sources = (path for path in (_ROOT / folder).rglob("*.py") if "_studies" not in path.parts)
        hashes = {path.relative_to(_ROOT).as_posix(): file_sha256(path) for path in sources}
        found[f"tracewake.{folder}"] = files.digest_of_json(hashes)
    return found


def save_local_paths(ledger: Ledger, local_paths: LocalPaths) -> None:
    files.write(data_dir.home() / _local_paths_name(ledger), files.stored_json(local_paths))


def load_local_paths(ledger: Ledger) -> LocalPaths:
    home, name = data_dir.home(), _local_paths_name(ledger)
    return files.read_json(home, name, LocalPaths) if (home / name).exists() else LocalPaths()


def _local_paths_name(ledger: Ledger) -> str:
    return f"cohorts/{ledger.plan_sha256}.json"


def check_unchanged(ledger: Ledger, local_paths: LocalPaths) -> None:
    """Refuses a changed harness or original file. The cohort runs its copy, so would ignore an edit."""
    if change := files.difference(harness(), ledger.plan.harness):
        raise CohortError(f"the harness is not the one that was sealed: {change}; plan a new cohort")
    for name, source in local_paths.sources.items():
        if Path(source).is_file() and file_sha256(Path(source)) != ledger.plan.files[name]:
            message = f"{source} has changed since the plan was sealed; restore it, or plan a new cohort"
            raise CohortError(message)


def model_change(ledger: Ledger, model_files: Path | None) -> str | None:
    """Describes how the model's files differ from the plan, if they do, without naming a local path."""
    if not ledger.plan.model.files:
        return None
    if model_files is None:
        raise CohortError("the plan pins a local model's files; say where they are with --model-files")
    try:
        return files.difference(files.users_manifest(model_files), ledger.plan.model.files)
    except (CohortError, OSError):
        return "they cannot be read"
