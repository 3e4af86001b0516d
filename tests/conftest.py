import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import ORDINARY_USER

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These need the agents installed, so they run only when their folder is named, as `make agents` does.
collect_ignore = ["agents"]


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
