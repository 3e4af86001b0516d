import json
import os
import subprocess
import sys

import pytest

from support import TRACEWAKE, tracewake, write_files
from support.services import Daemon, need_engine, need_root
from tracewake.tracer._api.doctor import kernel_cures

WITHOUT_UNSHARE = """
import os, sys
from tracewake.tracer._kernel import seccomp
from tracewake.tracer._kernel.architectures import native
actions = dict.fromkeys(range(600), seccomp.ALLOW) | {native().numbers["unshare"]: 0x00050001}
seccomp.install(seccomp.build(native().audit, actions))
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    return ["doctor", "--daemon", f"{tmp_path}/daemon"]


def test_it_says_what_works_and_what_is_missing_and_leaves_no_run(nothing_else, home):
    done = tracewake(*nothing_else)
    namespace, docker, host, daemon = done.stdout.splitlines()
    assert (done.returncode, namespace.split()) == (0, ["✓", "namespace", "works"])
    assert host.split() == ["✓", "host", "works"]
    assert "no Docker engine answers" in docker
    assert "is `tracewake daemon` running?" in daemon
    assert not os.listdir(home)


def test_it_names_an_outer_seccomp_profile(nothing_else):
    command = [sys.executable, "-P", "-c", WITHOUT_UNSHARE, *TRACEWAKE, *nothing_else, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    namespace, _, host, _ = json.loads(done.stdout)["modes"]
    assert (done.returncode, namespace["works"], host["works"]) == (0, False, True)
    assert any("seccomp=unconfined" in cure for cure in namespace["cures"])


@pytest.mark.docker
def test_every_mode_works_with_an_engine_and_a_daemon():
    need_root(), need_engine()
    with Daemon() as daemon:
        modes = json.loads(tracewake("doctor", "--daemon", daemon.socket, "--json").stdout)["modes"]
    assert {mode["mode"]: mode["problem"] for mode in modes} == dict.fromkeys(
        ["namespace", "docker", "host", "daemon"]
    )


@pytest.mark.parametrize(
    ("setting", "value", "cure"),
    [
        ("kernel/yama/ptrace_scope", "3", "reboot"),
        ("kernel/yama/ptrace_scope", "2", "sysctl kernel.yama.ptrace_scope=1"),
        ("kernel/yama/ptrace_scope", "1", None),
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "apparmor_restrict_unprivileged_userns=0"),
        ("kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", "0", "sysctl user.max_user_namespaces"),
    ],
)
def test_a_setting_of_the_whole_machine_gets_its_own_cure(tmp_path, setting, value, cure):
    cures = list(kernel_cures(write_files(tmp_path, {f"sys/{setting}": f"{value}\n"}), uid=1000))
    assert [cure in found for found in cures] == ([True] if cure else [])
