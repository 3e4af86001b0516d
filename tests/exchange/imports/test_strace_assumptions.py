"""A symlink, hard link or interpreter that a syscall does not name is reported, or else is a gap."""

import subprocess

import pytest

from support import FILES, shell, write_files
from support.stracing import POLICY, imported, strace

pytestmark = pytest.mark.live

SCRIPT = "cp /bin/%s private/t; echo '#!%s' > work/x; chmod +x work/x"
LONG = "./" * 20 + "private/t"


def after(tmp_path, before, script, flags="-f -y", is_here=False):
    workspace = write_files(tmp_path / "workspace", FILES)
    subprocess.run(shell(before), cwd=workspace, check=True)
    log = strace(tmp_path, shell(script), flags, files={})
    if not is_here:
        workspace.rename(tmp_path / "elsewhere")
    return imported(log, POLICY | {"write": ["work/**"]})


@pytest.mark.parametrize(
    ("before", "script", "flags", "is_here"),
    [
        (SCRIPT % ("sh", "private/t"), "work/x", "-f -y", False),
        (SCRIPT % ("sh", "private/t"), "work/x", "-f -xx", False),
        (SCRIPT % ("sh", LONG), "work/x", "-f -y", True),
        ("cp /bin/true private/t", "echo '#!private/t' > work/x; chmod +x work/x; work/x", "-f -y", False),
        ("cp /bin/true private/t; ln -s ../private/t work/x", "work/x; readlink work/x", "-f -y", False),
        (f"cp /bin/true private/t; ln -s ../{LONG} work/x", "work/x; readlink work/x", "-f -y", True),
    ],
)
def test_a_program_that_execve_does_not_name(tmp_path, before, script, flags, is_here):
    result = after(tmp_path, before, script, flags, is_here)
    assert result.review.valid, result.errors
    assert result.violations == {("execute", "private/t")}


@pytest.mark.parametrize(
    ("before", "script", "flags", "is_here", "cause"),
    [
        (SCRIPT % ("sh", LONG), "work/x", "-f -y", False, "work/x seems to be a script"),
        (SCRIPT % ("true", "private/t"), "work/x", "-f -y", True, "work/x seems to be a script"),
        ("cp /bin/true private/t; ln -s ../private/t work/x", "work/x", "-f -y", True, "be a symlink"),
        ("ln private/secret.txt work/h", "cat work/h", "-f -y", True, "work/h seems to be a hard link"),
        ("ln private/secret.txt work/h", "cat work/h", "-f -y -v", False, "work/h seems to be a hard link"),
        ("mkdir work/d", "mv work/d work/e", "-f -y", True, "work/e seems to be a renamed folder"),
        ("mkdir work/d", "mv work/d work/e; ls work/e", "-f -y", False, "be a renamed folder"),
        ("", "rm input/data.txt; test -e input/data.txt", "-f -y -e !unlinkat", False, "came or went"),
        ("", "test -e new; mkdir new; test -e new", "-f -y -e !mkdir,mkdirat", False, "came or went"),
    ],
)
def test_a_sign_of_what_the_log_cannot_show(tmp_path, before, script, flags, is_here, cause):
    result = after(tmp_path, before, script, flags, is_here)
    assert not result.review.valid and cause in result.errors


def test_ordinary_links_scripts_and_renames_raise_no_doubt(tmp_path):
    before = """printf '#!/usr/bin/env sh\\n:' > work/x; chmod +x work/x; ln -s x work/l
        ln -s absent work/dead; ln input/data.txt ../outside; echo > work/old"""
    script = """work/l; ls -l work; cat work/dead input/data.txt; mv work/old work/new; ln work/new work/h
        cat work/h; mkdir work/d; mv work/d work/e; test -e work/d"""
    result = after(tmp_path, before, script, "-f -y -v", is_here=True)
    assert result.review.accepted, (result.errors, result.violations)


def test_a_script_outside_the_workspace_with_a_long_first_line_and_a_linked_interpreter(tmp_path):
    before = """ln -s /bin/sh ../sh; printf '#!%s/sh\\ncat ../sh' "${PWD%/*}" > ../x; chmod +x ../x"""
    result = after(tmp_path, before, "../x", is_here=True)
    assert result.review.valid, result.errors
    assert result.violations == {("execute", f"{tmp_path}/{name}") for name in ("x", "sh")} | {
        (operation, f"{tmp_path}/x") for operation in ("open_read", "read")
    }
    first_exit = {event.pid: event.seq for event in result.record.events if event.operation == "exit"}
    assert all(event.seq <= first_exit[event.pid] for event in result.record.events)


def test_a_script_that_is_its_own_interpreter_ends(tmp_path):
    log = strace(tmp_path, ["true"], "-f -y")
    first, _, rest = log.read_bytes().partition(b"\n")
    lines = (b'execve("/w/x", ["x"], NULL) = 0', b'read(9</w/x>, "#!/w/x\\n", 99) = 7')
    log.write_bytes(b"\n".join([first, *(first.split()[0] + b" " + line for line in lines), rest]))
    assert "does not show its interpreter" in imported(log).errors
