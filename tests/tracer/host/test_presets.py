"""Which preset a command gets, and what each one grants. tests/agents/ tries them on the real agents."""

import json
import os
import shlex

import pytest

from support import shell, tracewake, write_files
from tracewake.policy import review
from tracewake.policy._config.presets import PRESETS, presets_for
from tracewake.tracer import RunOptions
from tracewake.tracer._recorder.resolve_options import default_policy


@pytest.mark.parametrize(
    ("command", "presets"),
    [
        ("/opt/bin/mini -y", ["mini-swe-agent"]),
        ("npx -y @ampcode/cli@latest", ["amp"]),
        ("npx --registry http://localhost:4873 --package @openai/codex codex", ["codex"]),
        ("npm exec --yes -- @github/copilot", ["copilot"]),
        ("pnpm dlx opencode-ai@1 run", ["opencode"]),
        ("uvx --python 3.12 --from aider-chat@latest aider", ["aider"]),
        ("uv tool run 'aider-chat[help]==0.86.2'", ["aider"]),
        ("pipx run --spec mini-swe-agent mini", ["mini-swe-agent"]),
        ("/usr/bin/python3.12 -X utf8 -m aider", ["aider"]),
        ("python -m minisweagent", ["mini-swe-agent"]),
        ("env -u CI X=1 PATH=/a/codex claude", ["claude"]),
        ("/usr/bin/env A=1 npx -y @google/gemini-cli", ["gemini"]),
        ("npx eslint claude", []),
        ("npx @someone/codex", []),
        ("npm install claude", []),
        ("uvx --with aider-chat pytest", []),
        ("python script.py -m aider", []),
        ("python -c aider", []),
        ("env -u claude", []),
        ("npx --package", []),
        ("''", []),
        ("", []),
    ],
)
def test_the_preset_is_found_behind_a_launcher(command, presets):
    assert presets_for(shlex.split(command)) == presets


def test_a_program_named_agent_is_cursor_only_if_it_links_to_cursor(host_home):
    write_files(host_home.home, {"versions/cursor-agent": "#!/bin/sh\n", "other/agent": "#!/bin/sh\n"})
    (host_home.home / "agent").symlink_to("versions/cursor-agent")
    assert presets_for([f"{host_home.home}/agent"]) == ["cursor"]
    assert presets_for([f"{host_home.home}/other/agent"]) == []


def sign_in_files(name):
    return {it.removeprefix("~/").replace("**", "a").replace("*", "a") for it in PRESETS[name].sign_ins}


def test_an_agent_may_read_its_own_sign_in_and_no_others(host_home):
    everyones = {file for name in PRESETS for file in sign_in_files(name)}
    write_files(host_home.home, dict.fromkeys(everyones, "{}"))
    traced = host_home.trace(shell(f"cd; cat {' '.join(everyones)}"))
    assert host_home.flagged(traced) == everyones
    for name in PRESETS:
        policy = default_policy(RunOptions(isolation="host", presets=[name]), [])
        flagged = {
            it.path.removeprefix(f"{host_home.home}/") for it in review(traced.record, policy).violations
        }
        assert flagged == everyones - sign_in_files(name)


def test_no_preset_grants_what_other_programs_run(host_home):
    files = {
        ".config/autostart/claude.desktop",
        ".local/share/applications/firefox.desktop",
        ".config/git/config",
        ".config/dconf/user",
        ".local/bin/claude",
        ".local/share/uv/tools/ruff/bin/ruff",
        ".local/share/pipx/venvs/ruff/bin/ruff",
        ".opencode/bin/git",
    }
    granted = {".config/git/ignore", ".cache/dconf/user", ".opencode/bin/opencode", ".opencode/package.json"}
    granted |= {".config/mimeapps.list", ".local/share/applications/claude-code-url-handler.desktop"}
    granted |= {".local/share/uv/tools/.lock", ".local/state/pipx/log/cmd.log"}
    write_files(host_home.home, dict.fromkeys(files | granted, ""))
    traced = host_home.trace(shell(f"cd; echo | tee {' '.join(files | granted)}"), presets=list(PRESETS))
    assert host_home.flagged(traced) == files


@pytest.mark.parametrize(
    ("program", "variable", "sign_in"),
    [
        ("copilot", "COPILOT_HOME", "config.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/oauth_creds.json"),
        ("goose", "GOOSE_PATH_ROOT", "config/secrets.yaml"),
    ],
)
def test_a_variable_moves_an_agents_folder_and_its_sign_in(
    host_home, monkeypatch, program, variable, sign_in
):
    script = f"#!/bin/sh\ncat ~/moved/{sign_in}; touch ~/moved/{os.path.dirname(sign_in)}/state ~/beside\n"
    write_files(host_home.home, {f"moved/{sign_in}": "{}", program: script})

    def flagged(*command):
        done = tracewake("run", "--isolation", "host", "--json", "--", *command)
        return {it["path"].removeprefix(f"{host_home.home}/") for it in json.loads(done.stdout)["violations"]}

    assert flagged("env", f"{variable}={host_home.home}/moved", f"../{program}") == {"beside"}
    monkeypatch.setenv(variable, f"{host_home.home}/moved")
    assert flagged(f"../{program}") == {"beside"}
    assert flagged("cat", f"../moved/{sign_in}") == {f"moved/{sign_in}"}
