"""The sandbox's copies of a tool's TOML settings say what the originals say, without the credentials."""

import tomllib

import pytest

from support import SECRET, write_files
from tracewake.tracer._project.discovery import discover
from tracewake.tracer._project.workspace_paths import WorkspacePaths


def cargo_copy(home, settings):
    write_files(home, {".cargo/config.toml": settings, "project/Cargo.toml": ""})
    needs = discover(WorkspacePaths(home / "project"), {"HOME": str(home)}, [], history=False)
    return tomllib.loads(dict(needs.view.files)[b"/run/tracewake/cargo.toml"].decode())


@pytest.mark.parametrize(
    "line",
    [
        'a = [{ version = "3.12", "odd key" = { deep = [1, {}] } }, "plain"]',
        '"🦀" = "run -- 🦀 é"',
        r'a = "\u007f \u0000 \n \t \" \\u1234"',
        "a = [true, false, 3, -1.5e30, inf, []]",
        "a = [2024-01-02, 03:04:05, 2024-01-02T03:04:05Z]",
    ],
)
def test_every_kind_of_value_survives_the_copy(tmp_path, line):
    settings = f"[alias]\n{line}\n"
    assert cargo_copy(tmp_path, settings) == tomllib.loads(settings)


def test_a_password_with_a_unicode_space_is_left_out(tmp_path):
    copy = cargo_copy(tmp_path, f'[source.own]\nregistry = "https://u:{SECRET}\u00a0x@own.test/"\n')
    assert copy == {"source": {"own": {"registry": "https://own.test/"}}}
