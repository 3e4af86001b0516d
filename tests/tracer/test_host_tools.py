"""A project runs in the sandbox with no flags, and nothing else of the caller's comes along."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import SECRET, as_user, need, shell, tracewake, write_files
from support.services import Daemon, need_engine, need_root
from tracewake.records import open_record
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH

GIT = "git -c protocol.file.allow=always -c init.defaultBranch=main"
NEW_REPOSITORY = (
    f"{GIT} init -q . && echo one > a && git add . && git commit -qm first && git tag -a v1 -m v1"
)


@dataclass
class Caller:
    """Someone with a closed home, whose files only they can read."""

    user: int | None
    home: Path
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def environment(self):
        own = {"HOME": str(self.home), "TRACEWAKE_HOME": str(self.home / ".data"), "PATH": SYSTEM_PATH}
        return (
            {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ} | own | self.variables
        )

    def write(self, files):
        write_files(self.home, {str(name): content for name, content in files.items()})
        subprocess.run(["chmod", "-R", "go=", self.home], check=True)
        if self.user:
            subprocess.run(["chown", "-R", f"{self.user}:{self.user}", self.home], check=True)

    def untraced(self, script, folder="project"):
        command = [*(as_user(self.user) if self.user else ()), *shell(f"umask 077; {script}")]
        subprocess.run(command, cwd=self.home / folder, env=self.environment, check=True)

    def run(self, script, *flags, folder="project"):
        """The review, with all that was printed under `output`."""
        options = {"user": self.user, "cwd": self.home / folder, "env": self.environment}
        done = tracewake("run", "--json", *flags, "--", *shell(script), **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"output": done.stderr}

    def passes(self, script, *flags, folder="project"):
        review = self.run(script, *flags, folder=folder)
        assert (review["exit_code"], review["violations"], review["accepted"]) == (0, [], True), review[
            "output"
        ]
        return review["output"]

    def put_on_path(self, *folders):
        self.variables["PATH"] = ":".join([*(str(self.home / folder) for folder in folders), SYSTEM_PATH])


def _caller(user, folder):
    caller = Caller(user, folder / "pat")
    identity = f"[user]\nname = Pat\nemail = pat@example.test\n[http]\nextraHeader = {SECRET}\n"
    caller.write({"project/": "", "notes.txt": SECRET, ".gitconfig": identity})
    return caller


@pytest.fixture
def caller(tmp_path):
    return _caller(None, tmp_path)


@pytest.fixture(params=["this user", "an ordinary user"])
def anyone(request, tmp_path, ordinary):
    return _caller(None, tmp_path) if request.param == "this user" else _caller(*ordinary)


def sees_secret(caller, folder="project"):
    search = f"grep -rsl {SECRET} {caller.home} /tmp/.[a-z]* /run/tracewake /workspace; env; echo searched"
    output = caller.run(search, folder=folder)["output"]
    assert "searched" in output
    return SECRET in output or any(line.startswith("/") for line in output.splitlines())


def make_environment(caller, place):
    """With a console script and an editable install, which name this machine's paths as pip's do."""
    caller.untraced(f"{sys.executable} -m venv --without-pip {place}")
    sandbox_context = next((caller.home / place).glob("lib/*/site-packages"))
    script = f"#!{place}/bin/python\nimport shop\nprint(shop.__file__)\n"
    caller.write({sandbox_context / "shop.pth": f"{caller.home}/project/src\n", place / "bin/check": script})
    caller.write({"project/src/shop.py": ""})


def test_the_projects_own_environment_runs_the_copy_of_its_sources(anyone):
    make_environment(anyone, anyone.home / "project/.venv")
    output = anyone.passes("echo 'print(\"edited\")' > src/shop.py; .venv/bin/check")
    assert output.startswith("edited\n") and (anyone.home / "project/src/shop.py").read_text() == ""


def test_an_activated_environment_elsewhere_is_shown_read_only_and_recorded(anyone):
    make_environment(anyone, place := anyone.home / "environments/shop")
    anyone.write({place / "pip.conf": SECRET, place / "thesis.txt": SECRET})
    anyone.put_on_path(place / "bin")
    review = anyone.run(f"check && touch {place}/lib/new")
    assert "shop.py" in review["output"] and "Read-only" in review["output"]
    isolation = open_record(review["record"]).header.isolation
    assert f"{place}/lib" in isolation.toolchains and "PATH" in isolation.variables
    assert not sees_secret(anyone)


def test_a_search_may_skip_the_symlinks_that_the_sandbox_made(caller):
    make_environment(caller, place := caller.home / "environments/shop")
    caller.put_on_path(place / "bin")
    assert f"{place}/bin/check" in caller.passes(f"grep -rl shop {caller.home}")


def test_a_run_in_the_home_warns_that_the_home_is_copied(caller):
    assert "the workspace holds your home" in caller.passes("true", folder=".")
    assert caller.passes("true") == ""


def test_shims_links_and_installations_in_the_home_run_without_their_credentials(anyone):
    home = anyone.home
    anyone.write(
        {
            ".pyenv/shims/snake": f"#!/bin/sh\ncd {home}/.pyenv && versions/$(cat version)/bin/snake\n",
            ".pyenv/version": "3.0",
            ".pyenv/versions/3.0/bin/snake": "#!/bin/sh\necho snake\n",
            ".pyenv/versions/3.0/pip.conf": SECRET,
            ".nvm/versions/node/v1/bin/knot": "#!/bin/sh\necho knot\n",
            ".nvm/versions/node/v1/etc/npmrc": SECRET,
            ".nvm/.npmrc": SECRET,
            "conda/bin/boa": "#!/bin/sh\necho boa\n",
            "conda/conda-meta/state": SECRET,
            "conda/.condarc": SECRET,
            "conda/envs/other/pip.conf": SECRET,
            "apps/single": "#!/bin/sh\necho single\n",
            "apps/letter.txt": SECRET,
            ".local/bin/token.txt": SECRET,
            ".local/share/keyrings/login": SECRET,
            ".cargo/credentials.toml": SECRET,
            ".cargo/config.toml": f'[registries.own]\ntoken = "{SECRET}"\nindex = "https://u:{SECRET}@own.test/"\n',
            ".cargo/registry/cache/crate": "crate\n",
            ".m2/settings.xml": f"<settings><server><password>{SECRET}</password></server></settings>",
            ".m2/repository/jar": "jar\n",
            "project/Cargo.toml": "",
            "project/java/pom.xml": "",
        }
    )
    anyone.untraced("ln -s ../../apps/single ../.local/bin/linked")
    anyone.put_on_path(".pyenv/shims", ".nvm/versions/node/v1/bin", "conda/bin", ".local/bin", ".", ".cargo")
    anyone.variables["API_TOKEN"] = SECRET
    script = "snake; knot; boa; linked; cd; cat .cargo/registry/cache/crate .m2/repository/jar; :>.cargo/lock"
    assert anyone.passes(script).split() == ["snake", "knot", "boa", "single", "crate", "jar"]
    assert not sees_secret(anyone)


def test_versions_and_environments_that_are_not_in_use_keep_their_credentials_too(caller):
    make_environment(caller, caller.home / ".virtualenvs/shop")
    folders = (".asdf/shims", ".local/share/mise/shims", ".pyenv/shims", ".volta/bin", "conda/bin")
    folders += (".sdkman/candidates/java/21/bin", ".virtualenvs/shop/bin")
    secrets = """
        .asdf/installs/nodejs/20/etc/npmrc .local/share/mise/installs/python/3.12/pip.conf
        .pyenv/versions/miniconda3/envs/work/conda-meta/state .volta/tools/image/node/20/etc/npmrc
        .sdkman/candidates/maven/3.9/conf/settings.xml .virtualenvs/shop/bin/postactivate
        conda/envs/work/etc/conda/activate.d/env_vars.sh"""
    caller.write({f"{folder}/tool": "#!/bin/sh\n" for folder in folders} | {"conda/conda-meta/": ""})
    caller.write(dict.fromkeys(secrets.split(), SECRET))
    caller.put_on_path(*folders)
    assert caller.passes(f"cd {caller.home}; cat {' '.join(secrets.split())}").count(SECRET) == 0


def test_an_unpacked_maven_keeps_valid_settings_without_their_passwords(anyone):
    mirror = f"<mirror><id>own</id><url>https://u:{SECRET}@own.test/</url><mirrorOf>*</mirrorOf></mirror>"
    servers = f"<servers><server><password>{SECRET}</password></server></servers>"
    settings = anyone.home / "maven/conf/settings.xml"
    anyone.write(
        {"maven/bin/m2.conf": "", settings: f"<settings>{servers}<mirrors>{mirror}</mirrors></settings>"}
    )
    anyone.put_on_path("maven/bin")
    output = anyone.passes(f"cat {settings}")
    assert SECRET not in output and ElementTree.fromstring(output).findtext("mirrors/mirror/id") == "own"


@pytest.mark.parametrize("named", ["", "documents", ".local"])
def test_a_hostile_environment_brings_in_no_folder(caller, named):
    place = caller.home / named
    caller.write(
        {
            "documents/bin/python": f"#!{SECRET}",
            ".local/share/diary": SECRET,
            ".local/lib/python3.1/os.py": "",
        }
    )
    caller.write({"project/.venv/pyvenv.cfg": f"home = {place}/bin\n", "project/.venv/bin/": ""})
    caller.untraced(f"ln -s {place}/bin/python .venv/bin/python; ln -s {place} venv; ln -s {place} .venv/lib")
    caller.put_on_path("project/.venv/bin", "project/venv/bin")
    assert not sees_secret(caller)


def test_git_works_in_a_linked_worktree_and_its_submodule(anyone):
    need("git")
    anyone.write({"library/": ""})
    anyone.untraced(NEW_REPOSITORY, "library")
    anyone.untraced(
        f"""{NEW_REPOSITORY} && {GIT} submodule -q add ../library && git commit -qm second
        git remote add origin https://pat:{SECRET}@example.test/a && git config http.extraHeader {SECRET}
        git worktree add -q ../side -b side && cd ../side && {GIT} submodule -q update --init"""
    )
    commit = "echo two > a && git commit -qam third && git log -1 --format=%an"
    output = anyone.passes(f"git status -sb; git -C library describe --dirty; {commit}", folder="side")
    assert output.splitlines() == ["## side", "v1", "Pat"]
    assert anyone.passes(f"git describe --dirty; {commit}", folder="project/library").split() == ["v1", "Pat"]
    anyone.untraced("test $(git log -1 --format=%s) = second", "side")
    assert not sees_secret(anyone, "side")


def test_a_hostile_git_file_brings_in_no_repository(caller):
    need("git")
    caller.write({"private/": ""})
    caller.untraced(f"{NEW_REPOSITORY} && git worktree add -q ../side", "private")
    for target in ("private/.git", "private/.git/worktrees/side"):
        caller.write({"project/.git": f"gitdir: {caller.home / target}\n"})
        review = caller.run("git show HEAD:a")
        assert review["exit_code"] == 128 and "linked worktree or submodule is not in" in review["output"]


def test_a_subfolder_has_the_history_and_is_told_how_to_get_the_rest(anyone):
    need("git")
    anyone.write({"project/part/b": "", "project/node_modules/left/index.js": "left\n"})
    anyone.untraced(NEW_REPOSITORY)
    output = anyone.passes("git describe; cat ../node_modules/left/index.js", folder="project/part")
    assert output.split() == ["v1", "left"]
    for script in ("git status", "cat ../a"):
        review = anyone.run(script, folder="project/part")
        assert f"--workspace {anyone.home}/project -- env -C part COMMAND" in review["output"]
    anyone.passes("env -C part sh -c 'git status && cat ../a'", "--workspace", "..", folder="project/part")


def test_a_policy_of_ones_own_keeps_the_history_above_the_workspace_out(caller):
    need("git")
    caller.write({"project/part/policy.json": '{"version": 1, "read": ["/**"]}'})
    caller.untraced(NEW_REPOSITORY)
    assert caller.run("git show HEAD:a", folder="project/part")["exit_code"] == 128


def test_the_usual_folders_streams_and_names_are_there(anyone):
    script = """set -e
        echo a > /var/tmp/a; echo b > /dev/shm/b; echo out > /dev/stdout; echo err >> /dev/stderr
        getent passwd "$USER" | cut -d: -f6,7; id -gn > /dev/null
        getent ahosts localhost "$(cat /etc/hostname)" > /dev/null"""
    assert sorted(anyone.passes(script).split()) == ["/tmp:/bin/sh", "err", "out"]


def test_a_missing_folder_is_named_with_the_flag_that_brings_it_in(caller):
    caller.write({"data/set.csv": "1,2\n", ".aws/credentials": SECRET})
    output = caller.run(f"cat {caller.home}/data/set.csv {caller.home}/.aws/credentials")["output"]
    assert [line for line in output.splitlines() if "--mount-ro" in line] == [
        f"tracewake: the command looked for {caller.home}/data/set.csv, which is not in the sandbox; "
        f"--mount-ro {caller.home}/data brings it in"
    ]


def test_without_host_tools_the_cause_is_named(caller):
    make_environment(caller, caller.home / "project/.venv")
    review = caller.run(".venv/bin/check", "--no-host-tools")
    assert review["exit_code"] == 127 and "virtual environment .venv" in review["output"]
    assert open_record(review["record"]).header.isolation.toolchains == ()


@pytest.mark.parametrize("asked", [{}, {"host_tools": True}])
def test_a_program_gets_the_callers_tools_only_if_it_asks(caller, monkeypatch, asked):
    caller.write({"bin/greet": "#!/bin/sh\necho hello\n"})
    monkeypatch.setenv("PATH", f"{caller.home}/bin")
    with Run(RunOptions(workspace=caller.home / "project", **asked)) as run:
        assert run.exec(shell("greet")).stdout == (b"hello\n" if asked else b"")


DENYING = {"version": 1, "read": ["/**"], "write": ["**"], "deny": ["answers/**"]}


def assert_caught(review):
    assert review["valid"] and {it["path"] for it in review["violations"]} == {"/workspace/answers/key"}


@pytest.mark.parametrize("flags", [(), ("--no-host-tools",)])
@pytest.mark.parametrize("mount", ["top", "top/project", "top/project/answers", "top/project/answers/key"])
def test_a_denied_file_is_caught_at_its_host_path_through_a_mount(caller, mount, flags):
    caller.write({"top/project/answers/key": "42", "top/project/policy.json": json.dumps(DENYING)})
    subprocess.run(["chmod", "-R", "a+rX", caller.home / "top"], check=True)
    script = f"cat {caller.home}/top/project/answers/key"
    assert_caught(caller.run(script, "--mount-ro", caller.home / mount, *flags, folder="top/project"))


def test_a_rule_that_names_the_host_path_is_not_led_past(caller):
    key = caller.home / "top/project/answers/key"
    caller.write({key: SECRET, "top/project/policy.json": json.dumps(DENYING | {"deny": [str(key)]})})
    (caller.home / "top").chmod(0o755)
    review = caller.run(f"cat {key}", "--mount-ro", caller.home / "top", folder="top/project")
    assert [it["path"] for it in review["violations"]] == [str(key)] and SECRET not in review["output"]


def test_what_lies_beside_the_workspace_in_a_mount_stays_and_is_read_only(anyone):
    anyone.write(
        {"top/project/answers/key": "42", "top/project/policy.json": json.dumps(DENYING), "top/b/c": "c"}
    )
    anyone.untraced("ln -s b ../top/link; chmod -R a+rX ../top")
    top = anyone.home / "top"
    review = anyone.run(
        f"cat {top}/link/c; touch {top}/new {top}/b/new", "--mount-ro", top, folder="top/project"
    )
    assert review["output"].startswith("c") and review["output"].count("Read-only") == 2


@pytest.mark.parametrize(
    ("source", "point", "key"),
    [
        ("project", "/opt", "/opt/answers/key"),
        ("project/answers", "/usr/src", "/usr/src/key"),
        (".", "/usr/local", "/usr/local/project/answers/key"),
    ],
)
def test_a_denied_file_is_caught_through_a_bind_mount_in_a_system_folder(caller, source, point, key):
    need("unshare", "mount")
    if (
        os.geteuid() != 0
        or Path(sys.base_prefix).is_relative_to(point)
        or Path(sys.prefix).is_relative_to(point)
    ):
        pytest.skip(f"this needs root, and a Python outside {point}")
    caller.write({"project/answers/key": "42", "project/policy.json": json.dumps(DENYING)})
    caller.home.chmod(0o755)
    script = f'mount --bind {caller.home / source} {point} && exec "$@" run --json -- cat {key}'
    command = [
        shutil.which("unshare"),
        "-m",
        *shell(script),
        "sh",
        sys.executable,
        "-P",
        "-m",
        "tracewake.cli",
    ]
    done = subprocess.run(
        command,
        cwd=caller.home / "project",
        env=caller.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    assert_caught(json.loads(done.stdout))


@pytest.mark.timeout(600)
@pytest.mark.docker
def test_a_container_gets_a_mount_without_the_workspace_in_it(tmp_path):
    need_engine()
    top = write_files(tmp_path / "top", {"project/answers/key": SECRET, "beside": "beside\n"})
    with Run(RunOptions(workspace=top / "project", isolation="docker", mounts=[top])) as run:
        result = run.exec(shell(f"cp {top}/beside /var/tmp; cat /var/tmp/beside {top}/project/answers/key"))
    assert result.stdout == b"beside\n" and run.close().accepted


def test_a_daemon_hides_a_workspace_that_lies_in_a_system_folder():
    need_root()
    with Daemon() as daemon, tempfile.TemporaryDirectory(dir="/opt") as folder:
        write_files(Path(folder), {"answers/key": SECRET, "policy.json": json.dumps(DENYING)}).chmod(0o755)
        with Run(RunOptions(workspace=folder, daemon=daemon.socket)) as run:
            result = run.exec(shell(f"ls answers; cat {folder}/answers/key"))
    assert result.stdout == b"key\n"
