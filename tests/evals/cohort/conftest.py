import pytest


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    path = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEWAKE_HOME", str(path))
        yield path


@pytest.fixture(autouse=True)
def home(module_home):
    """A module's cohorts are run, and forged, with the key that sealed them."""
    return module_home
