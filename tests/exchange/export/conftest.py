import shutil

import pytest

from support import need
from support.evidence import lay_out
from tracewake.exchange._export.bundle.write import write_bundle


@pytest.fixture(autouse=True)
def home():
    """One key for these tests: the session's, which seals the shared records."""


@pytest.fixture(scope="package")
def runs(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("export") / "runs")


@pytest.fixture(scope="package")
def bundle(runs):
    write_bundle(runs, out := runs.with_name("runs.zip"))
    return out


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
