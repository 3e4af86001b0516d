import pytest

from support.host_home import HostHome


@pytest.fixture
def host_home(tmp_path, monkeypatch):
    return HostHome(tmp_path).sit(monkeypatch)
