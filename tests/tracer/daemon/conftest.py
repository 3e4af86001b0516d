import pytest

from support import write_files
from support.services import Daemon, need_root
from tracewake.tracer import Run, RunOptions


@pytest.fixture(autouse=True, scope="module")
def _root():
    need_root()


@pytest.fixture(scope="module")
def daemon(_root):
    with Daemon() as running:
        yield running


@pytest.fixture
def open_run(tmp_path):
    """Opens a run as root, and gives it with its id."""

    def open_run(daemon, **options):
        run = Run(
            RunOptions(workspace=write_files(tmp_path / "workspace", {}), daemon=daemon.socket, **options)
        )
        return run, run.path.name

    return open_run
