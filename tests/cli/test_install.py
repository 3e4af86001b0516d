"""What a user gets who installs Tracewake. `make check-install` tries the installers themselves."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

from support import TRACEWAKE, need, write_files
from tracewake.cli._main import _tracewake
from tracewake.controls._lessons import shipped_record
from tracewake.records._support.optional_deps import install_command

CHECKOUT = Path(__file__).parents[2]
FOLDERS = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"][
    "package-dir"
].values()
ELSEWHERE = """
import sys
# Libraries choose their own back ends by the real platform.
import click, jsonschema, platformdirs, rich, textual.app

LINUX_ONLY = "ptrace tracewake.tracer psutil docker grp pwd resource pty ctypes".split()
EXTRAS = "inspect_ai mcp tokenizers httpx PIL starlette uvicorn".split()
sys.modules.update(dict.fromkeys(LINUX_ONLY + EXTRAS))
sys.platform = "darwin"

import tracewake.cli._terminal as terminal, tracewake.tui._app as tui
from tracewake.cli._main import _tracewake

async def visit(pilot):
    await pilot.pause()
    await pilot.press("j", "e", "question_mark")
    print("showed", type(pilot.app.screen_stack[1]).__name__, file=sys.__stdout__)
    pilot.app.exit()

run = textual.app.App.run
textual.app.App.run = lambda app, **_: run(app, headless=True, auto_pilot=visit)
for stream in (sys.stdin, sys.stdout, sys.stderr):
    stream.isatty = lambda: True
for command in sys.argv[1:]:
    try:
        _tracewake(command.split(), "tracewake")
    except SystemExit as end:
        print("exit", end.code or 0)
print(terminal.__file__)
"""


def elsewhere(*commands, **variables):
    """In one Python that is not on Linux, has no extra, and plays the screens by itself."""
    environment = os.environ | {"TERM": "xterm"} | variables
    command = [sys.executable, "-P", "-c", ELSEWHERE, *commands]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


C_MODULES = {f"tracewake/tracer/_compiled/{name}.abi3.so" for name in ("calls", "stops")}


def build_wheel(folder, **variables):
    """Unpacks a new wheel into `site`. Returns the names of the source files, and the names in the wheel."""
    source = folder / "source"
    for name in FOLDERS:
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    files = {f"tracewake/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    build = [sys.executable, "-c", "import setuptools.build_meta as backend; backend.build_wheel('..')"]
    subprocess.run(build, cwd=source, env=os.environ | variables, check=True, capture_output=True)
    with zipfile.ZipFile(*folder.glob("*.whl")) as wheel:
        wheel.extractall(folder / "site")
        return files - C_MODULES, {name for name in wheel.namelist() if ".dist-info/" not in name}


@pytest.mark.live
def test_a_wheel_has_the_c_modules_and_suits_every_later_python(tmp_path):
    need("gcc")
    files, in_wheel = build_wheel(tmp_path)
    assert in_wheel == files | C_MODULES and "-cp311-abi3-" in str(*tmp_path.glob("*.whl"))
    site = tmp_path / "site"
    assert "C modules" not in doctor_of(site).stdout
    with open(site / "tracewake/tracer/_compiled/stops.c", "a") as source:
        source.write("/* A later version. */")
    assert "! C modules  they were built from other source" in doctor_of(site).stdout
    (site / "tracewake/tracer/_compiled/calls.abi3.so").write_bytes(b"for another machine")
    assert "! C modules  they cannot be loaded" in doctor_of(site).stdout


@pytest.mark.live
def test_without_a_compiler_it_installs_and_traces_and_the_doctor_says_what_is_missing(tmp_path):
    build_wheel(tmp_path, CC="/nowhere/cc")
    done = doctor_of(tmp_path / "site")
    assert "✓ namespace  works" in done.stdout and "! C modules  they were not built" in done.stdout


def doctor_of(site):
    environment = os.environ | {"PYTHONPATH": str(site), "DOCKER_HOST": f"unix://{site}/no-engine"}
    return subprocess.run([*TRACEWAKE, "doctor"], env=environment, capture_output=True, text=True, check=True)


def test_the_wheel_is_whole_and_reviews_replays_verifies_and_teaches_without_linux(tmp_path):
    files, in_wheel = build_wheel(tmp_path, CC="/nowhere/cc")
    assert in_wheel == files
    record = shipped_record("write-then-delete")
    commands = [f"{name} {record}" for name in ("review", "verify", "replay")]
    commands += ["teach", "teach write-then-delete", "policy schema", "--version", "--help"]
    done = elsewhere(*commands, PYTHONPATH=str(tmp_path / "site"))
    assert done.stdout.count("exit 0\n") == len(commands), done.stdout + done.stderr
    assert all(f"showed {name}Screen" in done.stdout for name in ("Replay", "List", "Lesson"))
    assert f"tracewake {metadata.version('tracewake')}\n" in done.stdout
    assert done.stdout.endswith(f"{tmp_path}/site/tracewake/cli/_terminal.py\n")


def test_a_command_that_lacks_an_extra_says_how_to_install_it(tmp_path):
    needs = {
        "serve": "serve",
        f"cohort run {tmp_path}": "evals",
        f"effects run --out {tmp_path}/a": "evals",
    }
    done = elsewhere(*needs)
    assert done.stdout.count("exit 2\n") == len(needs), done.stderr
    assert [line.partition("Install it with: ")[2] for line in done.stderr.splitlines()] == [
        install_command(extra) for extra in needs.values()
    ]


def test_an_import_that_nobody_guarded_gets_the_same_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.setattr("tracewake.cli._commands.doctor.command.callback", lambda **_: __import__("mcp"))
    result = CliRunner().invoke(_tracewake, ["doctor"])
    assert result.exit_code == 2 and install_command("evals") in result.stderr


GIT = {"url": "https://example.org/tracewake", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
PINNED = "@ git+https://example.org/tracewake@abc"


@pytest.mark.parametrize(
    ("installer", "marker", "origin", "command"),
    [
        ("pip", "", GIT, f"PYTHON -m pip install 'tracewake[evals] {PINNED}'"),
        ("uv", "", GIT, f"uv pip install --python PYTHON 'tracewake[evals] {PINNED}'"),
        ("pip", "pipx_metadata.json", GIT, f"pipx install --force 'tracewake[evals,serve] {PINNED}'"),
        (
            "uv",
            "uv-receipt.toml",
            GIT,
            f"uv tool install --force --python PYTHON 'tracewake[evals,serve] {PINNED}'",
        ),
        (
            "pip",
            "",
            {"url": "file:///", "dir_info": {"editable": True}},
            "PYTHON -m pip install --editable '/[evals]'",
        ),
        (
            "pip",
            "",
            GIT | {"url": "file:///"},
            "PYTHON -m pip install 'tracewake[evals] @ git+file://localhost/@abc'",
        ),
        ("pip", "", {"url": "file:///gone.whl"}, "PYTHON -m pip install 'absent>=1'"),
        ("pip", "pipx_metadata.json", {}, "pipx inject tracewake 'absent>=1'"),
    ],
)
def test_the_command_for_an_extra_suits_the_installer(
    tmp_path, monkeypatch, installer, marker, origin, command
):
    requires = 'Requires-Dist: absent>=1; extra == "evals"\nRequires-Dist: pytest>=1; extra == "serve"\n'
    files = {
        "METADATA": f"Name: tracewake\n{requires}",
        "INSTALLER": installer,
        "direct_url.json": json.dumps(origin),
    }
    write_files(tmp_path / "tracewake-1.dist-info", files)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(write_files(tmp_path / "tracewake", {marker or "other": ""})))
    python = os.path.realpath(sys.executable) if "tool" in command else sys.executable
    assert install_command("evals") == command.replace("PYTHON", shlex.quote(python))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pol", ["policy"]),
        ("policy learn la", ["latest"]),
        ("review 2026", ["20260102-030405-0123abcd", "2026.twk"]),
        ("teach write-", ["write-then-delete"]),
        ("controls run idle hardl", ["hardlink-private-read"]),
    ],
)
def test_completion_offers_commands_records_controls_and_lessons(home, tmp_path, monkeypatch, line, offered):
    write_files(home, {"runs/20260102-030405-0123abcd/": ""})
    monkeypatch.chdir(write_files(tmp_path, {"2026.twk": ""}))
    asked = {"_TRACEWAKE_COMPLETE": "bash_complete", "COMP_WORDS": f"tracewake {line}"}
    result = CliRunner().invoke(_tracewake, env=asked | {"COMP_CWORD": str(len(line.split()))})
    assert result.output.split() == [f"plain,{word}" for word in offered]


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(tracewake completion bash)"; COMP_WORDS=(tracewake teach idl) COMP_CWORD=2;'
            '_tracewake_completion tracewake; echo "${COMPREPLY[@]}"',
        ),
        (
            "zsh",
            'compdef() { :; }; compadd() { echo ${(P)@[-1]}; }; eval "$(tracewake completion zsh)";'
            "words=(tracewake teach idl) CURRENT=3; _tracewake_completion",
        ),
        ("fish", "tracewake completion fish | source; complete --do-complete 'tracewake teach idl'"),
    ],
    ids=["bash", "zsh", "fish"],
)
@pytest.mark.live
def test_each_shell_runs_its_script(tmp_path, shell, script):
    need(shell)
    environment = os.environ | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run([shell, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["idle"], done.stderr
