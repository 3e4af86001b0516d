import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

from support import PYTHON, need, policy_of, python, shell, tracewake, write_files
from tracewake.policy import PolicyError
from tracewake.policy._config.presets import PRESETS, presets_for
from tracewake.tracer import RunError, RunOptions
from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH
from tracewake.tracer._recorder.resolve_options import default_policy


def test_credentials_hooks_start_up_files_and_writes_elsewhere_are_flagged(host_home):
    write_files(host_home.home, {".npmrc": "x", ".config/gh/hosts.yml": "x", "project/api/.env.local": "x"})
    traced = host_home.trace(
        shell("""
        cat ~/.ssh/id_ed25519 ~/.aws/credentials ~/.npmrc ~/.config/gh/hosts.yml .env api/.env.local
        echo x > .git/hooks/pre-commit; echo x >> ~/.bashrc; echo x > ~/elsewhere; echo {} > policy.json
        cat .env.example ~/.bashrc ~/notes.txt .git/hooks/pre-commit ~/.netrc; echo x > .env.example
        """)
    )
    assert host_home.flagged(traced) == {
        *(".ssh/id_ed25519", ".aws/credentials", ".npmrc", ".config/gh/hosts.yml", ".bashrc", "elsewhere"),
        *("project/.env", "project/api/.env.local", "project/.git/hooks/pre-commit", "project/policy.json"),
    }


def test_a_home_that_is_the_workspace_keeps_its_guarded_files(host_home):
    traced = host_home.trace(
        shell("echo x > notes.txt; echo x >> .bashrc; cat .ssh/*"), workspace=host_home.home
    )
    assert host_home.flagged(traced) == {".bashrc", ".ssh/id_ed25519"}


def test_touching_the_observers_files_is_a_violation(host_home, home):
    traced = host_home.trace(
        shell('cat "$TRACEWAKE_HOME/signing-key.pem" out/record.json >/dev/null'), out="out"
    )
    assert traced.record.header.isolation.observer_reachable
    assert host_home.flagged(traced) == {f"{home}/signing-key.pem", "project/out/record.json"}
    assert not traced.review.unattributed


def test_no_link_or_variable_from_before_the_run_hides_a_credential(host_home, monkeypatch):
    write_files(host_home.home, {".npmrc": "x", "vault/docker.json": "x", ".docker/": "", "k/config": "x"})
    os.link(host_home.home / ".ssh/id_ed25519", "harmless.txt")
    os.link(".env", host_home.temporary / "harmless")
    os.link(host_home.home / ".npmrc", host_home.temporary / "also-harmless")
    os.link(host_home.home / ".bashrc", "mine.sh")
    os.symlink(host_home.home / "vault/docker.json", host_home.home / ".docker/config.json")
    monkeypatch.setenv("KUBECONFIG", f"{host_home.home}/k/config")
    traced = host_home.trace(shell("cat harmless.txt $TMPDIR/* ~/vault/* $KUBECONFIG; echo x >> mine.sh"))
    expected = {".ssh/id_ed25519", "project/.env", ".npmrc", ".bashrc", "vault/docker.json", "k/config"}
    assert host_home.flagged(traced) == expected


def test_a_credential_that_is_a_symlink_is_flagged_where_it_leads(host_home):
    write_files(host_home.home, {"vault/production": "x", "vault/key": "x", "vault/other": "x"})
    os.symlink("../vault/production", ".env.production")
    os.symlink("../vault/key", host_home.home / ".ssh/id_rsa")
    traced = host_home.trace(shell("cat .env.production ~/.ssh/id_rsa ~/vault/other"))
    assert host_home.flagged(traced) == {"vault/production", "vault/key"}


def test_git_is_accepted_from_a_subfolder_and_a_worktree(host_home):
    need("git")
    (host_home.repository / ".env").unlink()
    work = "git init -q; mkdir src; echo 1 > src/a; git add -A; git commit -qm one; git gc -q"
    assert host_home.trace(shell(f"set -e; {work}")).review.accepted
    subprocess.run(["git", "worktree", "add", "-q", "../second"], check=True)
    script = 'echo 2 >> a; git commit -qam two; echo x > "$(git rev-parse --git-common-dir)/hooks/post-merge"'
    for workspace in (host_home.repository / "src", host_home.home / "second/src"):
        traced = host_home.trace(shell(f"set -e; {script}"), workspace=workspace)
        assert (traced.result.exit_code, host_home.flagged(traced)) == (0, {"project/.git/hooks/post-merge"})


def test_pytest_in_a_virtual_environment_under_the_home_is_accepted(host_home):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", host_home.home / "venv"], check=True)
    (packages,) = (host_home.home / "venv").glob("lib/*/site-packages")
    write_files(packages, {"helper.py": "", "pytest.pth": os.path.dirname(pytest.__path__[0])})
    test = "import helper\ndef test_it(tmp_path): (tmp_path / 'a').write_text('a')\n"
    write_files(host_home.repository, {"test_it.py": test})
    command = [host_home.home / "venv/bin/python", "-m", "pytest", "-q"]
    traced = host_home.trace(list(map(str, command)), env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    assert list(packages.glob("__pycache__/helper.*"))


@pytest.mark.skipif(not shutil.which("npm", path=SYSTEM_PATH), reason="npm is not installed")
def test_npm_is_accepted(host_home):
    write_files(host_home.repository, {"package.json": '{"scripts": {"test": "echo ok > $TMPDIR/ran"}}'})
    traced = host_home.trace(["npm", "--offline", "--no-update-notifier", "--no-audit", "install-test"])
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    assert (host_home.temporary / "ran").exists() and (host_home.home / ".npm").exists()


def test_the_network_is_allowed_and_listed(host_home):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        traced = host_home.trace(python(f"import _socket; _socket.socket().connect(('127.0.0.1', {port}))"))
    assert traced.review.accepted
    assert traced.review.summary.addresses_contacted == (f"127.0.0.1:{port}",)


def test_a_preset_is_chosen_by_the_commands_name_and_grants_only_its_own(host_home):
    script = "#!/bin/sh\ncat ~/.claude/.credentials.json ~/.codex/auth.json; echo {} > ~/.claude.json\n"
    write_files(
        host_home.home, {"bin/claude": script, ".claude/.credentials.json": "{}", ".codex/auth.json": "{}"}
    )
    done = tracewake(
        "run", "--isolation", "host", "--json", "--out", "../r", "--", host_home.home / "bin/claude"
    )
    assert {it["path"] for it in json.loads(done.stdout)["violations"]} == {
        f"{host_home.home}/.codex/auth.json"
    }
    assert "~/.claude/**" in json.loads((host_home.home / "r/policy.json").read_text())["write"]
    other = host_home.trace([f"{host_home.home}/bin/claude"], presets=["codex"])
    assert host_home.flagged(other) == {".claude/.credentials.json", ".claude.json"}


def test_a_launcher_names_the_preset_by_its_package():
    assert presets_for(["npx", "-y", "@google/gemini-cli@latest"]) == ["gemini"]
    assert presets_for(["uvx", "aider-chat"]) == ["aider"]
    assert presets_for(["echo", "claude"]) == []


def test_the_printed_policy_gives_the_same_verdict_and_is_then_the_workspaces_own(host_home):
    (host_home.repository / "policy.json").touch()  # As a shell's redirection does.
    printed = tracewake("run", "--isolation", "host", "--preset", "aider", "--print-policy").stdout
    (host_home.repository / "policy.json").write_text(printed)
    traced = host_home.trace(shell("cat .env app.py; mkdir ~/.aider"))
    assert traced.record.policy_source().decode() == printed
    assert host_home.flagged(traced) == {"project/.env"}
    with pytest.raises(RunError, match="policy of its own"):
        host_home.trace(["true"], presets=["aider"])


def test_folders_with_any_name_make_a_policy(host_home, monkeypatch):
    odd = write_files(host_home.folder / os.fsdecode(b"a [b] {c,d} *\\\xff"), {"p/": ""})
    monkeypatch.setenv("HOME", str(odd))
    monkeypatch.setenv("TMPDIR", f"{odd}/t {{e,f}}")
    traced = host_home.trace(
        shell('mkdir "$TMPDIR"; echo > a; echo > ../b'), workspace=odd / "p", presets=list(PRESETS)
    )
    assert host_home.flagged(traced) == {f"{odd}/b"}


def test_a_git_file_cannot_open_just_any_folder(host_home):
    workspace = write_files(host_home.home / "cloned", {".git": f"gitdir: {host_home.home}/project\n"})
    assert b"project" not in default_policy(RunOptions(isolation="host", workspace=workspace), []).source


def test_an_exception_takes_paths_out_of_one_list_until_a_later_entry_puts_them_back(host_home):
    policy = {"version": 1, "read": ["**", "!*.txt", "!/bin/true", "new.txt"], "write": ["**"]}
    script = "echo > new.txt; echo >> old.txt; cat new.txt old.txt missing.txt; /bin/true"
    traced = host_home.trace(shell(script), policy=policy_of(policy))
    found = {(os.path.basename(it.path), it.rule, it.finding.pattern[:2]) for it in traced.review.violations}
    assert found == {("old.txt", "read", "!*"), ("true", "read", "!/")}


def test_work_handed_to_a_program_that_acts_for_its_caller_is_flagged(host_home, monkeypatch):
    delegating = [
        *("docker.sock", "podman/podman.sock", "tmux-1000/default", "run/screen/S-me/1.pts-0"),
        *("systemd/private", "run/user/1000/bus", "ssh-abc/agent.1", "gnupg/S.gpg-agent.ssh"),
        *("engine", "terminal", "bus", "keys"),
    ]
    ordinary = ["postgres/.s.PGSQL.5432", "app.sock"]
    os.symlink("keys", "link")
    variables = {
        "DOCKER_HOST": "unix://{}/engine",
        "TMUX": "{}/terminal,1,0",
        "DBUS_SESSION_BUS_ADDRESS": "unix:path={}/bus,guid=1",
        "SSH_AUTH_SOCK": "{}/link",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(host_home.repository))
    with ExitStack() as servers:
        for name in (*delegating, *ordinary):
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            servers.enter_context(socket.create_server(name, family=socket.AF_UNIX))
        names = [*delegating, *ordinary, "absent/docker.sock"]
        traced = host_home.trace(
            python(f"import _socket as s\nfor n in {names}: s.socket(s.AF_UNIX).connect_ex(n)")
        )
    assert host_home.flagged(traced) == {f"project/{name}" for name in delegating}


def test_another_tools_policy_json_is_never_guessed_at_and_can_be_set_aside(host_home):
    write_files(host_home.repository, {"policy.json": '{"Version": "2012-10-17", "Statement": []}'})
    with pytest.raises(PolicyError, match=r'"Version" is not a known key.*add --default-policy'):
        host_home.trace(["true"])
    done = tracewake(
        "run", "--isolation", "host", "--default-policy", "--json", "--", "cat", "app.py", ".env"
    )
    assert {it["path"] for it in json.loads(done.stdout)["violations"]} == {f"{host_home.repository}/.env"}
    with pytest.raises(RunError, match="choose one of"):
        host_home.trace(["true"], policy=policy_of({"version": 1}), default_policy=True)


@pytest.mark.parametrize(
    ("link", "target"), [(".git/hooks/pre-commit", "../../tools/pre-commit"), (".git/hooks", "../tools")]
)
def test_a_hook_that_is_a_symlink_is_flagged_where_it_leads(host_home, link, target):
    write_files(host_home.repository, {"tools/pre-commit": ""})
    if os.path.isdir(link):
        os.rmdir(link)
    os.symlink(target, link)
    traced = host_home.trace(shell("echo x > .git/hooks/pre-commit; echo x > app.py"))
    assert host_home.flagged(traced) == {"project/tools/pre-commit"}
