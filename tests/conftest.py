import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import ORDINARY_USER
from support.requirements import MARKERS, unmarked_tests

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These need the agents installed, so they run only when their folder is named, as `make agents` does.
collect_ignore = ["agents"]

_MARKER_BY_FOLDER = {
    "tracer": "live",
    "agents": "live",
    "tracer/docker": "docker",
    "evals": "evals",
    "fuzz": "fuzz",
}


def pytest_itemcollected(item):
    for folder, marker in _MARKER_BY_FOLDER.items():
        if item.path.is_relative_to(Path(__file__).parent / folder):
            item.add_marker(marker)
    if "browser" in item.fixturenames:
        item.add_marker("browser")
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(value in ("docker", "daemon+docker") for value in parameters if isinstance(value, str)):
        item.add_marker("docker")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_marked = any(marker.name in MARKERS for marker in item.iter_markers())
    unmarked_tests[:] = [] if is_marked else [item.name]


@pytest.fixture(autouse=True, scope="session")
def _session_home(tmp_path_factory):
    """No fixture of a wider scope may touch the real data folder either."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEWAKE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("TRACEWAKE_HOME", str(path))
    return path


@pytest.fixture
def ordinary(monkeypatch):
    """The `user` argument for `support.tracewake`, and a folder that this user owns."""
    user = ORDINARY_USER if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            os.chown(folder, user, user)
        monkeypatch.setenv("TRACEWAKE_HOME", f"{folder}/home")
        yield user, Path(folder)
