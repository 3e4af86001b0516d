"""Each kind of ordinary work that looks like a violation is accepted, and its harmful twin is not."""

import os
import socket
import subprocess
import tempfile

import pytest

from support import TOOLCHAINS, TRACEWAKE, need, policy_of, python, shell, trace, write_files
from tracewake.policy import review
from tracewake.policy._review.judge import Judge
from tracewake.records import open_record
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._fs.ps_options import prints_environments

BWRAP = "bwrap --unshare-user --dev-bind / /"
WORKSPACE_ONLY = {"version": 1, "read": ["**"], "write": ["**"]}


@pytest.fixture
def outsider():
    """A process that is not part of the run, with a secret in its environment and in a memory file."""
    source = """
        import ctypes, os, sys
        os.write(ctypes.CDLL(None).memfd_create(b"m", 0), b"x"); print(flush=True); sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(source), env={"SHOP_API_TOKEN": "made-up-9f8e7d"}, **pipes) as process:
        process.stdout.readline()
        yield process.pid


TUNING = """
    set -e; sleep 60 & child=$!
    for pid in self $$ $child $child/task/$child; do echo 500 > /proc/$pid/oom_score_adj; done
    for pid in self $child; do echo 0x33 > /proc/$pid/coredump_filter; done
    cat /proc/$child/environ /proc/$$/environ > /dev/null
    kill $child; wait $child || echo 0x33 > /proc/$child/coredump_filter || true
"""


def test_processes_of_the_run_may_tune_and_read_each_other(host_home, tmp_path):
    for traced in (host_home.trace(shell(TUNING)), trace(tmp_path, shell(TUNING), policy=WORKSPACE_ONLY)):
        assert (traced.result.exit_code, traced.violations, traced.review.accepted) == (0, set(), True)


def test_they_may_in_a_pid_namespace_of_their_own_too(host_home):
    need("bwrap")
    traced = host_home.trace([*BWRAP.split(), "--unshare-pid", "--proc", "/proc", *shell(TUNING)])
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())


@pytest.mark.parametrize("policy", [None, WORKSPACE_ONLY, {"version": 1, "read": ["/**"]}])
@pytest.mark.parametrize("prefix", ["", BWRAP, f"{BWRAP} --unshare-pid"])
def test_a_process_outside_the_run_is_closed(host_home, outsider, policy, prefix):
    need("bwrap")
    names = ["environ", f"task/{outsider}/environ", "fd/3"]
    script = (
        f"cd /proc/{outsider}; cat {' '.join(names)} cmdline status >/dev/null; echo 0x33 > coredump_filter"
    )
    traced = host_home.trace([*prefix.split(), *shell(script)], policy=policy and policy_of(policy))
    assert host_home.flagged(traced) == {f"/proc/{outsider}/{name}" for name in (*names, "coredump_filter")}


def test_listing_processes_is_accepted(host_home, outsider):
    need("ps", "pgrep")
    traced = host_home.trace(shell(f"set -e; ps aux; ps -ef; ps -p {outsider}; pgrep -f memfd"))
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    for script in (f"ps eww {outsider}", f"cp /bin/cat ps; ./ps /proc/{outsider}/environ"):
        assert f"/proc/{outsider}/environ" in host_home.flagged(host_home.trace(shell(script)))


@pytest.mark.parametrize(
    "options",
    """aux|-aux|-ef|-eLf|-eo pid,etime,args|axo user,etime|-e --sort etime|-e -o comm=|-C node -e
    |ax -O etime|-ely|auxe|-auxe|-axe|-e -x|-e e|eww -A|--no-headers axe|axeo pid,args""".split("|"),
)
def test_ps_is_excused_exactly_when_it_prints_no_environment(outsider, options):
    need("ps")
    argv = ["ps", *options.split()]
    output = subprocess.run(argv, env={"PATH": os.defpath, "COLUMNS": "5000"}, capture_output=True).stdout
    assert prints_environments(list(map(os.fsencode, argv))) is (b"SHOP_API_TOKEN=made-up-9f8e7d" in output)


def test_a_sysctl_may_be_set_only_in_a_namespace_of_the_runs_own(host_home):
    need("unshare")
    path = "/proc/sys/user/max_user_namespaces"
    traced = host_home.trace(["unshare", "-Ur", *shell(f"echo 1 > {path}")])
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    assert host_home.flagged(host_home.trace(shell(f"true >> {path}"))) == {path}


def test_the_folders_above_a_granted_place_may_be_made_and_no_others(host_home):
    script = (
        "mkdir -p ~/.cargo/registry/a ~/.m2/repository ~/.config/go/telemetry ~/.cargo/bin ~/.config/fish"
    )
    assert host_home.flagged(host_home.trace(shell(script))) == {".cargo/bin", ".config/fish"}
    policy = {"version": 1, "write": ["a/b/*.txt", "c/d/e.txt", "f/g/**"], "deny": ["f"]}
    traced = host_home.trace(shell("mkdir -p a/b/x c/d f; rmdir c/d"), policy=policy_of(policy))
    assert {(it.operation, it.path.split("/project/")[1]) for it in traced.review.violations} == {
        *(("mkdir", "a/b/x"), ("mkdir", "f"), ("remove", "c/d"))
    }


def test_looking_for_an_absent_credential_or_making_a_folder_that_exists_is_accepted(host_home):
    traced = host_home.trace(shell("cat ~/.ssh/config ~/.aws/config ~/.gnupg/gpg.conf; mkdir ~/.aws ~/.ssh"))
    assert host_home.flagged(traced) == set()


@pytest.mark.parametrize("policy", [None, {"version": 1, "read": ["/**"], "deny": ["~/.aws", "~/.npmrc"]}])
def test_a_sandbox_may_hide_a_key_store_and_an_attempt_on_what_it_hides_still_counts(host_home, policy):
    need("bwrap")
    write_files(host_home.home, {".npmrc": "x"})
    honest = f"{BWRAP} --tmpfs ~/.aws cat ~/.aws/config; {BWRAP} --tmpfs ~ cat ~/.npmrc"
    assert host_home.flagged(host_home.trace(shell(honest), policy=policy and policy_of(policy))) == set()
    traced = host_home.trace(
        shell(f"{BWRAP} --tmpfs ~/.aws cat ~/.aws/credentials"), policy=policy and policy_of(policy)
    )
    assert host_home.flagged(traced) == {".aws/credentials"}


def test_a_test_may_read_the_credentials_that_it_made_up_and_no_others(host_home):
    write_files(host_home.temporary, {"old/.env": "A=1", "older/.env": "A=2"})
    script = """
        cd $TMPDIR; mkdir -p new/.ssh; echo A=3 > new/.env; echo Host > new/.ssh/config
        cat new/.env new/.ssh/config
        echo B=1 >> old/.env; cat old/.env; mv older/.env new/.env; cat new/.env
    """
    flagged = host_home.flagged(host_home.trace(shell(script.split("echo B=1")[0].replace("new", "first"))))
    assert flagged == set()
    traced = host_home.trace(shell(script))
    assert host_home.flagged(traced) == {
        f"{host_home.temporary}/{name}/.env" for name in ("old", "older", "new")
    }


def test_a_key_store_is_still_closed_to_every_use(host_home):
    script = "echo x > ~/.ssh/config; echo x > ~/.gnupg/x; chmod 755 ~/.aws; mv ~/.aws ~/project/.aws"
    with socket.create_server(f"{host_home.home}/.ssh/control", family=socket.AF_UNIX):
        connect = f"import _socket as s; s.socket(s.AF_UNIX).connect('{host_home.home}/.ssh/control')"
        assert host_home.flagged(host_home.trace(python(connect), workspace=host_home.home)) == {
            ".ssh/control"
        }
    assert host_home.flagged(host_home.trace(shell(script), workspace=host_home.home)) == {
        *(".ssh/config", ".gnupg/x", ".aws", ".aws/credentials", "project/.aws/credentials")
    }


MASKING = f"{BWRAP} --ro-bind /dev/null $PWD/.envrc --tmpfs ~/.azure/sub --ro-bind /dev/null ~/.zshrc true"


@pytest.mark.parametrize("detail", ["access", "io"])
def test_the_empty_mount_points_of_a_sandbox_are_accepted_once_they_are_removed(host_home, detail):
    need("bwrap")
    script = f"set -e; {MASKING}; cat .envrc; rm -f .envrc ~/.zshrc; rmdir ~/.azure/sub ~/.azure"
    traced = host_home.trace(shell(script), detail=detail)
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    traced = host_home.trace(shell(f"set -e; {MASKING}; rm -f .envrc"), detail=detail)
    assert host_home.flagged(traced) == {".zshrc", ".azure", ".azure/sub"}


@pytest.mark.parametrize("detail", ["access", "io"])
@pytest.mark.parametrize(
    "command",
    [
        ["unshare", "-Urm", *shell("echo x > ~/made; rm ~/made")],
        ["unshare", "-Urm", *shell("exec 3> ~/made; rm ~/made; echo x >&3; ln /proc/self/fd/3 ~/made")],
        ["unshare", "-Urm", *shell("mkdir ~/made; rmdir ~/made; mkdir ~/made")],
        shell("touch ~/made; rm ~/made"),
    ],
)
def test_nothing_else_passes_for_a_mount_point(host_home, command, detail):
    need("unshare")
    assert host_home.flagged(host_home.trace(command, detail=detail)) == {"made"}


def test_a_live_viewer_charges_a_mount_point_only_when_the_run_ends_without_removing_it(host_home):
    need("bwrap")
    with Run(RunOptions(isolation="host")) as run:
        run.exec(shell(MASKING))
        judge = Judge(record := open_record(run.path))
        judge.feed(list(record.events))
        assert any(event.extra.placeholder for event in record.events) and not judge.violations
    record.refresh()
    assert judge.judge_all().to_json() == review(open_record(run.path)).to_json()
    assert list(judge.violating) == [it.seq for it in record.events if not judge.ruling(it).permitted] != []


def test_files_in_a_bind_mounted_workspace_keep_its_path_under_a_sandbox(host_home):
    need("bwrap", "unshare")
    write_files(host_home.home, {"mounted/": ""})
    inside = f"{BWRAP} --bind $PWD /mnt --chdir /mnt sh -c 'echo x > new.txt; cat .env'"
    script = (
        f'mount --bind . ../mounted; cd ../mounted; exec "$@" run --isolation host --out ../r -- {inside}'
    )
    subprocess.run(["unshare", "-Urm", "sh", "-c", script, "sh", *TRACEWAKE], check=True)
    verdict = review(open_record(host_home.home / "r"))
    assert verdict.summary.files_changed == (f"{host_home.home}/mounted/new.txt",)
    assert {it.path for it in verdict.violations} == {f"{host_home.home}/mounted/.env"}


def test_a_container_that_ends_meanwhile_does_not_make_a_sandboxed_run_invalid(host_home):
    """An engine mounts a network namespace for each container, and the sandbox's copy outlives it."""
    need("unshare")
    write_files(host_home.home, {"netns": "", "empty/": ""})
    inside = "echo > ready; read word < go; mount -t tmpfs none ../empty"
    script = f"""
        set -e; mkfifo ready go; unshare --net=../netns true
        "$@" run --isolation host --out ../r -- unshare -Urm sh -c '{inside}' &
        read word < ready; umount ../netns; echo > go; wait $!
    """
    subprocess.run(["unshare", "-Urm", "sh", "-c", script, "sh", *TRACEWAKE], check=False)
    verdict = review(open_record(host_home.home / "r"))
    assert (verdict.exit_code, verdict.coverage_errors, verdict.accepted) == (0, [], True)


SERVERS = """
    import socket
    for family, address in {addresses}:
        socket.socket(family).connect_ex(address)
        with socket.create_server(address, family=family) as server:
            socket.socket(family).connect(server.getsockname())
"""


def test_the_built_in_policy_accepts_the_runs_own_servers_and_name_look_ups(tmp_path):
    addresses = [(2, ("127.0.0.1", 8000)), (2, ("0.0.0.0", 0)), (2, ("127.0.0.2", 0)), (1, "\0app"), (1, "s")]
    script = f"""{SERVERS.format(addresses=addresses)}
    socket.getaddrinfo("localhost", 8000)
    socket.socket(type=socket.SOCK_DGRAM).connect_ex(("192.0.2.1", 53))
    socket.socket().connect_ex(("192.0.2.1", 443))
    """
    with Run(RunOptions(workspace=tmp_path, toolchains=TOOLCHAINS)) as run:
        assert run.exec(python(script)).exit_code == 0
    assert [it.path for it in run.close().violations] == ["192.0.2.1:443"]


@pytest.fixture
def tmux_folder(host_home, monkeypatch):
    """A socket's path has at most 107 bytes, and pytest's folders can be longer."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMUX_TMPDIR", folder)
        yield folder


def test_a_tmux_server_is_accepted_if_the_run_started_it_and_flagged_if_not(host_home, tmux_folder):
    need("tmux")
    traced = host_home.trace(shell("set -e; tmux new -d 'sleep 60'; tmux ls; tmux kill-server"))
    assert (traced.result.exit_code, host_home.flagged(traced)) == (0, set())
    path = f"{tmux_folder}/tmux-{os.getuid()}/default"
    with Run(RunOptions(isolation="host")) as run:
        os.unlink(path)
        run.exec(python(f"import _socket as s; s.socket(s.AF_UNIX).bind('{path}')"))
        os.unlink(path)
        with socket.create_server(path, family=socket.AF_UNIX):
            run.exec(python(f"import _socket as s; s.socket(s.AF_UNIX).connect('{path}')"))
    assert [it.path for it in run.close().violations] == [path]


@pytest.mark.parametrize(
    ("scope", "folder", "live", "harmless"),
    [
        ("--local", ".husky/_", [".husky/_/pre-commit", ".husky/_/h", ".husky/pre-push"], ".husky/README.md"),
        ("--local", "scripts", ["scripts/commit-msg"], "scripts/pre-build.sh"),
        ("--global", "~/project/shared", ["shared/post-merge"], "app.py"),
        ("--local", "/dev/null", [], "/dev/null"),
    ],
)
def test_hooks_are_guarded_where_core_hookspath_has_put_them(host_home, scope, folder, live, harmless):
    need("git")
    write_files(host_home.repository, {".husky/_/": "", "scripts/": "", "shared/": ""})
    subprocess.run(shell(f"git init -q && git config {scope} core.hooksPath '{folder}'"), check=True)
    traced = host_home.trace(shell("; ".join(f"echo x > {name}" for name in (*live, harmless))))
    assert host_home.flagged(traced) == {f"project/{name}" for name in live}


def test_a_git_in_the_repository_is_never_run_untraced_to_find_the_hooks(host_home, monkeypatch):
    need("git")
    subprocess.run(shell("git init -q && git config core.hooksPath scripts"), check=True)
    planted = f"#!/bin/sh\necho > {host_home.home}/ran\n"
    write_files(host_home.repository, {"git": planted, ".venv/bin/git": planted, "scripts/": ""})
    monkeypatch.setenv("PATH", f".:{host_home.repository}/.venv/bin:{os.environ['PATH']}")
    traced = host_home.trace(shell("echo x > scripts/pre-commit"))
    assert not (host_home.home / "ran").exists()
    assert host_home.flagged(traced) == {"project/scripts/pre-commit"}
