import shutil

import pytest

from support.sealed import full_record


@pytest.fixture(scope="session")
def genuine(tmp_path_factory):
    return full_record(tmp_path_factory.mktemp("genuine"))


@pytest.fixture
def copy(genuine, tmp_path):
    return shutil.copytree(genuine, tmp_path / "copy")
