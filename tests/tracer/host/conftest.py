import pytest

from support.desk import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path).sit(monkeypatch)
