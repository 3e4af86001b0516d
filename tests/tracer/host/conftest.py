import pytest

from support.host_home import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path).sit(monkeypatch)
