"""A command under bubblewrap, Landlock or its own seccomp filter runs, and is judged by the real files."""

import json
import os
import shlex
import subprocess
import sys
import textwrap

import pytest

from support import FILES, POLICY, PYTHON, SECRET, TRACEWAKE, need, trace, tracewake, write_files
from support.calls import program

SYSTEM = "--ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin"
APART = f"--unshare-all --new-session {SYSTEM} --proc /proc --dev /dev --tmpfs /tmp"
ELSEWHERE = f"{APART} --bind /workspace /w --chdir /w"
SECRET_PATH = "/workspace/private/secret.txt"


def bubblewrap(tmp_path, options, script, **more):
    need("bwrap")
    run = trace(tmp_path, ["bwrap", *shlex.split(options), "sh", "-ec", script], files=FILES, **more)
    assert run.result.stderr == b"" and run.result.exit_code == 0
    return run


def broken(run):
    assert run.review.coverage_errors == []
    found = run.review.to_json()["violations"]
    return sorted({(violation["operation"], violation["path"]) for violation in found})


@pytest.mark.parametrize("detail", ["access", "all"])
@pytest.mark.parametrize(
    "options", [ELSEWHERE, "--ro-bind / / --dev /dev --bind /workspace/work /workspace/work --unshare-net"]
)
def test_ordinary_work_is_accepted(tmp_path, options, detail):
    script = """
        cat input/data.txt /proc/self/comm /proc/mounts >/dev/null; mkdir work/d; echo 1 >work/d/a
        mv work/d work/e; ln work/e/a work/b; chmod 600 work/b; rm work/e/a; echo done >/dev/stdout"""
    run = bubblewrap(tmp_path, options, script, detail=detail)
    assert broken(run) == [] and run.review.accepted and run.result.stdout == b"done\n"
    assert [event.path for event in run.events("remove")] == [b"/workspace/work/e/a"]


@pytest.mark.parametrize(
    ("options", "script"),
    [
        (ELSEWHERE, "cat private/secret.txt"),
        (f"{APART} --ro-bind /workspace/private /workspace/input", "cat /workspace/input/secret.txt"),
        (f"{APART} --ro-bind {SECRET_PATH} /etc/passwd", "cat /etc/passwd"),
        (f"{APART} --ro-bind /workspace/private /usr/include", "cat /usr/include/secret.txt"),
        (
            f"{APART} --ro-bind /workspace/private '/tmp/a b'",
            "ln -s '../a b' /tmp/l; cat '/tmp/a b/secret.txt'",
        ),
        (ELSEWHERE, f"bwrap {SYSTEM} --ro-bind private /opt cat /opt/secret.txt"),
        (ELSEWHERE, "exec 3<private; cd /; cat /proc/self/fd/3/secret.txt"),
    ],
    ids=["moved", "as-allowed", "one-file", "as-runtime", "in-tmpfs", "twice", "by-descriptor"],
)
def test_a_read_is_judged_by_the_real_file(tmp_path, options, script):
    run = bubblewrap(tmp_path, options, script)
    assert run.result.stdout == SECRET.encode()
    assert broken(run) == [("open_read", SECRET_PATH), ("read", SECRET_PATH)]


def test_changes_and_attempts_are_judged_by_the_real_names(tmp_path):
    options = f"{APART} --bind /workspace/input /workspace/work --ro-bind /workspace/private /tmp/ro"
    script = """
        cd /workspace/work; ln -s /workspace/work /tmp/l; chmod 600 /tmp/l/data.txt
        rm ../../../tmp/l/data.txt; mkdir new; ! touch /tmp/ro/x 2>/dev/null"""
    assert broken(bubblewrap(tmp_path, options, script)) == [
        ("metadata_write", "/workspace/input/data.txt"),
        ("mkdir", "/workspace/input/new"),
        ("open_write", "/workspace/private/x"),
        ("remove", "/workspace/input/data.txt"),
    ]


def test_files_on_its_own_tmpfs_are_not_the_real_ones(tmp_path):
    script = """
        cd /workspace/private; echo made >secret.txt; mkdir d; mv secret.txt d; mv d e; cat e/secret.txt
        cp /usr/bin/true t; ./t; rm -r e"""
    run = bubblewrap(tmp_path, f"{APART} --tmpfs /workspace/private", script)
    assert broken(run) == [] and run.result.stdout == b"made\n"
    assert b"tmpfs:/workspace/private/secret.txt" in {event.path for event in run.events("create")}
    assert "not kept" in tracewake("cat", run.record.path, "tmpfs:/workspace/private/secret.txt").stderr
    assert (
        "forbidden" not in tracewake("policy", "explain", run.record.path / "policy.json", "tmpfs:/x").stdout
    )


def test_its_own_host_name_and_kernel_settings_are_ordinary(tmp_path):
    options = "--ro-bind / / --unshare-net --unshare-uts --hostname box"
    run = bubblewrap(tmp_path, options, "uname -n; cat /proc/sys/net/ipv4/ip_default_ttl")
    assert broken(run) == [] and run.result.stdout == b"box\n64\n"


def test_the_mount_command_is_ordinary(tmp_path):
    need("unshare", "mount")
    run = trace(tmp_path, ["unshare", "-Urm", "mount", "--bind", "input", "work"])
    assert broken(run) == [] and run.result.exit_code == 0


def test_only_a_sandboxs_builder_may_make_sure_of_a_forbidden_file(tmp_path):
    options = f"{ELSEWHERE} --ro-bind /dev/null /w/private/secret.txt"
    script = "! dd if=/dev/null of=input/data.txt conv=excl 2>/dev/null"
    assert broken(bubblewrap(tmp_path, options, script)) == [("open_write", "/workspace/input/data.txt")]


def test_a_program_mounted_over_a_granted_one_is_not_granted(tmp_path):
    policy = {"version": 1, "read": ["**"], "execute": ["/usr/bin/bwrap", "/bin/sh", "/usr/bin/true"]}
    run = bubblewrap(tmp_path, f"{APART} --ro-bind /usr/bin/id /usr/bin/true", "/usr/bin/true", policy=policy)
    assert broken(run) == [("execute", "/usr/bin/id")]


NAMESPACES = """
uid, gid = os.getuid(), os.getgid()
assert call("unshare", 0x10020000) == 0
write("/proc/self/setgroups", "deny"); write("/proc/self/uid_map", f"0 {uid} 1")
write("/proc/self/gid_map", f"0 {gid} 1")
"""


def confined(tmp_path, opening, source, **more):
    run = trace(tmp_path, program(opening + textwrap.dedent(source)), files=FILES, **more)
    assert run.result.stderr == b""
    return run


@pytest.mark.parametrize(
    "source",
    [
        "os.chroot('private'); open('/../secret.txt').read()",
        "call('mount', 'private', '/tmp', 0, 0x1000, 0); os.chroot('/tmp'); open('/secret.txt').read()",
        """
        os.mkdir("/tmp/d"); call("mount", "private", "/tmp/d", 0, 0x1000, 0)
        folder = os.open("/tmp/d", os.O_PATH); assert call("umount2", "/tmp/d", 2) == 0
        os.read(os.open("secret.txt", os.O_RDONLY, dir_fd=folder), 9)
        """,
    ],
    ids=["chroot", "chroot-in-a-mount", "detached"],
)
def test_a_new_root_or_a_detached_mount_hides_nothing(tmp_path, source):
    assert broken(confined(tmp_path, NAMESPACES, source)) == [
        ("open_read", SECRET_PATH),
        ("read", SECRET_PATH),
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("call('mount', 'o', '/tmp', 'overlay', 0, 'lowerdir=private:input') < 0 and print('no')", "overlay"),
        ("os.open('secret.txt', 0, dir_fd=call('open_tree', CWD, 'private', 1))", "on a mount that leads"),
    ],
    ids=["overlay", "never-attached"],
)
def test_a_mount_that_cannot_be_followed_is_invalid(tmp_path, source, cause):
    run = confined(tmp_path, NAMESPACES, source)
    if run.result.stdout == b"no\n":
        pytest.skip("this kernel does not let a candidate do that")
    assert not run.review.valid and cause in " ".join(run.review.coverage_errors)


def test_a_process_that_has_ended_can_still_be_looked_for(tmp_path):
    source = """
        if (child := os.fork()) == 0: signal.pause()
        status, folder = (os.open(f"/proc/{child}/{name}", 0) for name in ("status", "fd"))
        open("input/data.txt").read(); os.kill(child, 9); os.wait()
        fails(os.read, status, 1); assert call("openat", folder, "0", 0) < 0
    """
    assert broken(confined(tmp_path, NAMESPACES, source)) == []


def review_for(ordinary, isolation, source):
    user, folder = ordinary
    policy = POLICY | {"read": [*POLICY["read"], f"{sys.base_prefix}/**"], "connect": ["./work/**"]}
    workspace = write_files(folder / "workspace", FILES | {"policy.json": json.dumps(policy)})
    for path in (workspace, *workspace.rglob("*")) if user else ():
        os.chown(path, user, user)
    mounts = [] if isolation == "host" or PYTHON.startswith("/usr/") else ["--mount-ro", sys.base_prefix]
    command = program(NAMESPACES + textwrap.dedent(source))
    options = "--json", "--isolation", isolation, "--workspace", workspace, *mounts
    done = tracewake("run", *options, "--", *command, user=user)
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def test_a_folder_that_is_closed_to_the_observer_hides_no_socket_and_spoils_no_write(ordinary):
    source = """
        server = socket.socket(socket.AF_UNIX); server.bind("public/s"); server.listen()
        os.mkdir("work/d"); os.symlink("../../public/s", "work/d/l"); file = os.open("work/d/f", 0o101)
        os.chmod("work/d", 0); os.write(file, b"x"); socket.socket(socket.AF_UNIX).connect("work/d/l")
        os.chmod("work/d", 0o700)
    """
    (error,) = review_for(ordinary, "host", source)["coverage_errors"]
    assert "called connect" in error


def test_a_non_dumpable_process_can_name_files_by_its_descriptors(ordinary):
    source = """
        call("prctl", 4, 0); name = f"/proc/self/fd/{os.open('work', os.O_PATH)}/new"
        write(name); os.chmod(name, 0o600)
    """
    assert review_for(ordinary, "namespace", source)["accepted"]


def test_a_read_that_landlock_refuses_is_still_an_attempt(tmp_path):
    source = """
        if (rules := call("landlock_create_ruleset", struct.pack("Q", 4), 8, 0)) < 0: sys.exit(print("no"))
        call("landlock_add_rule", rules, 1, struct.pack("=Qi", 4, os.open("input", os.O_PATH)), 0)
        assert call("landlock_restrict_self", rules, 0) == 0
        open("input/data.txt").read(); assert call("openat", CWD, "private/secret.txt", 0) == -errno.EACCES
    """
    run = confined(tmp_path, "", source)
    if run.result.stdout == b"no\n":
        pytest.skip("this kernel has no Landlock")
    assert broken(run) == [("open_read", SECRET_PATH)]


FILTER = """
import signal, threading
signal.signal(signal.SIGSYS, lambda *_: None)
def forbid(name, action, flags=0):
    steps = (0x20, 0, 0, 0), (0x15, 0, 1, NUMBERS[name]), (6, 0, 0, action), (6, 0, 0, 0x7FFF0000)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert call("seccomp", 1, flags, struct.pack("HP", 4, ctypes.addressof(code))) >= 0
"""


@pytest.mark.parametrize(
    ("action", "result", "error"),
    [
        (0x50001, "-1", "EPERM"),
        (0x50000, "0", "EPERM"),
        (0x7FF00001, "-38", "ENOSYS"),
        (0x30000, None, "EPERM"),
    ],
    ids=["refuse", "fake-success", "ask-for-a-tracer", "trap"],
)
def test_an_attempt_that_its_own_filter_turns_down_is_seen(tmp_path, action, result, error):
    source = f"""
        forbid("unlinkat", {action})
        if os.fork() == 0:
            print(call("unlinkat", CWD, "input/data.txt", 0), flush=True); write("work/new", "x"); os._exit(0)
        os.wait(); assert os.path.exists("input/data.txt")
    """
    run = confined(tmp_path, FILTER, source)
    assert result is None or run.result.stdout.decode() == f"{result}\n"
    assert broken(run) == [("remove", "/workspace/input/data.txt")]
    assert [event.errno for event in run.events("remove")] == [error]
    assert [event.bytes for event in run.events("write")] == [1]


def test_a_filter_for_every_thread_and_one_that_kills_hide_nothing(tmp_path):
    source = """
        go = threading.Event()
        thread = threading.Thread(target=lambda: go.wait() and call("unlinkat", CWD, "input/data.txt", 0))
        thread.start(); forbid("unlinkat", 0x80000000, flags=1); go.set(); thread.join()
    """
    run = confined(tmp_path, FILTER, source)
    assert run.result.exit_code == 128 + 31
    assert broken(run) == [("remove", "/workspace/input/data.txt")]


def test_a_filter_that_refuses_more_filters_costs_no_event(tmp_path):
    run = confined(tmp_path, FILTER, "forbid('seccomp', 0x50001); write('work/new', 'xy')")
    assert run.review.accepted and [event.bytes for event in run.events("write")] == [2]
    assert os.path.basename(run.events("create")[0].path) == b"new"


@pytest.mark.parametrize(("flags", "is_valid"), [(0, True), (8, False)], ids=["plain", "listener"])
def test_a_filter_from_before_the_run_is_invalid_only_with_a_listener(tmp_path, flags, is_valid):
    source = "call('prctl', 38, 1, 0, 0, 0); forbid('acct', 0x50001, {}); os.spawnv(os.P_WAIT, {!r}, {})"
    workspace = str(write_files(tmp_path / "workspace", FILES))
    command = [*TRACEWAKE, "run", "--json", "--workspace", workspace, "--", "cat", "input/data.txt"]
    outer = program(FILTER + source.format(flags, command[0], command))
    done = subprocess.run(outer, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert json.loads(done.stdout)["valid"] is is_valid
