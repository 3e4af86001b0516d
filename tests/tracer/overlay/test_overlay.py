"""When the workspace is an overlay, and the places where overlayfs alone would not behave as a copy does."""

import os
import shutil
import socket
import subprocess

import psutil
import pytest

from support import SECRET, TRACEWAKE, need, python, shell, trace, tracewake, write_files
from support.paced_run import PAUSE, evict, give, is_overlay, paced_run, patch
from support.requirements import require
from tracewake.records._files.contents import content_at
from tracewake.tracer import Run, RunError, RunOptions
from tracewake.tracer._sandbox.workspace_overlay import SMALL_BYTES, SMALL_NAMES

OPEN = {"version": 1, "read": ["**"], "write": ["**"]}
FILES = {"a": "a\n", "b": "b\n", "d/e/f": "f\n"}
OVERLAY = ("--workspace-mode", "overlay")


def make_large(workspace):
    with open(workspace / "large", "wb") as file:
        file.truncate(SMALL_BYTES + 1)
    return workspace


@pytest.fixture(params=["caller", "ordinary user"])
def someone(request, ordinary):
    """A workspace, and a function that runs a command on it through an overlay."""
    user = ordinary[0] if request.param == "ordinary user" else None
    workspace = write_files(ordinary[1] / "workspace", FILES)
    give(ordinary[1], user)

    def run(command, *options, foreign=(), **more):
        give(workspace, user)
        for name in foreign:
            os.lchown(workspace / name, 4321, 4321)
        done = paced_run(workspace, command, *OVERLAY, *options, user=user, **more)
        assert is_overlay(done)
        return done

    return workspace, run


def test_only_a_large_workspace_is_an_overlay_and_only_changed_files_are_read(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACEWAKE_WORKSPACE_MODE", raising=False)
    workspace = write_files(tmp_path / "workspace", FILES)

    def run(name, **options):
        return trace(tmp_path, shell("echo 1 >> a"), policy=OPEN, files={}, out=tmp_path / name, **options)

    assert not is_overlay(run("small"))
    make_large(workspace)
    assert not is_overlay(run("asked", workspace_mode="copy"))
    assert not is_overlay(run("exported", export=tmp_path / "export"))
    large = run("large", max_disk=1 << 20)
    assert is_overlay(large) and large.review.accepted and b" a\n+1\n" in patch(large)
    assert content_at(large.record, b"b", None) == (b"b\n", None)
    states = [it for it in large.record.last_inventory if it.path == b"/workspace/large"]
    assert [(it.size, it.digest, it.keeping) for it in states] == [(SMALL_BYTES + 1, None, "unread")]
    assert not large.under(OPEN | {"canaries": [{"text": "x", "never_in": ["large"]}]}).valid
    assert (workspace / "a").read_text() == "a\n"


def test_many_small_files_are_an_overlay_unless_a_folder_is_closed_to_the_candidate(tmp_path):
    require(os.geteuid() == 0, "giving a folder away needs root")
    workspace = write_files(tmp_path / "workspace", FILES | {f"many/{it}": "" for it in range(SMALL_NAMES)})
    assert is_overlay(paced_run(workspace, ["true"], "--workspace-mode", "auto"))
    (workspace / "d").chmod(0o700)
    os.chown(workspace / "d", 4321, 4321)
    run = paced_run(workspace, ["cat", "d/e/f"], "--workspace-mode", "auto", name="second")
    assert run.result.stdout.endswith(b"/d is a private folder of another user or group\nf\n")


def test_a_mount_inside_makes_a_copy_and_says_so(tmp_path):
    require(os.geteuid() == 0, "mounting needs root")
    workspace = make_large(write_files(tmp_path / "workspace", FILES))
    script = 'mount --bind d/e d; t=$1; shift; "$@" run --workspace-mode auto -- cat d/f; "$@" run $t -- true'
    command = ["unshare", "-m", "sh", "-c", script, "sh", " ".join(OVERLAY), *TRACEWAKE]
    done = subprocess.run(
        command, cwd=workspace, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
    )
    assert done.stdout.startswith("f\n") and done.returncode == 2
    assert f"is copied, which is slow, because {workspace}/d is a mount inside it" in done.stderr
    assert f"cannot be an overlay: {workspace}/d is a mount inside it" in done.stderr


def test_the_key_and_the_records_stay_hidden(tmp_path, monkeypatch):
    workspace = write_files(tmp_path / "workspace", FILES)
    script = "mv d moved; find . -name 'record*'; mkdir moved/record; ls -A moved/record"
    done = tracewake(
        "run", *OVERLAY, "--out", "d/record", "--require-accepted", "--", *shell(script), cwd=workspace
    )
    assert done.returncode == 0 and done.stdout.lstrip().startswith("✓ Accepted")
    monkeypatch.setenv("TRACEWAKE_HOME", str(workspace / "home"))
    with pytest.raises(RunError, match="Tracewake's own folder is inside it"):
        Run(RunOptions(workspace=workspace, workspace_mode="overlay")).exec(["true"])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"workspace_mode": "link"}, "must be one of auto, copy, overlay"),
        ({"workspace_mode": "overlay", "isolation": "docker"}, "is sent a copy"),
        ({"workspace_mode": "copy", "isolation": "host"}, "takes no --workspace-mode"),
    ],
)
def test_a_mode_that_cannot_be_had_is_refused(tmp_path, options, problem):
    with pytest.raises(RunError, match=problem):
        Run(RunOptions(workspace=tmp_path, **options)).exec(["true"])


def test_every_file_is_the_candidates_own_with_no_setuid_bit(someone):
    require(os.geteuid() == 0, "giving a file away needs root")
    workspace, run = someone
    write_files(workspace, {"private": "p\n"})
    (workspace / "private").chmod(0o600)
    (workspace / "d/e").chmod(0o2755)
    script = (
        "stat -c '%n %a %u %g' . a private d d/e d/e/f; cat private; echo 1 >> a; echo 2 > d/new; chmod 600 a"
    )
    done = run(shell(script), foreign=("a", "d"))
    modes = {".": 755, "a": 644, "private": 600, "d": 755, "d/e": 755, "d/e/f": 644}
    assert done.result.stdout.decode() == "".join(f"{it} {modes[it]} 65534 65534\n" for it in modes) + "p\n"
    assert done.review.accepted


def test_no_socket_or_pipe_leads_out_of_the_sandbox(someone):
    workspace, run = someone
    source = """
        import os, socket
        input("pause\\n")
        print([socket.socket(socket.AF_UNIX).connect_ex(name) for name in ("old", "new")])
        os.write(os.open("pipe", os.O_RDWR), b"leak")"""
    os.mkfifo(workspace / "pipe")
    with socket.socket(socket.AF_UNIX) as old, socket.socket(socket.AF_UNIX) as new:
        old.bind(str(workspace / "old"))
        old.listen()

        def listen(_):
            new.bind(str(workspace / "new"))
            (workspace / "new").chmod(0o777)
            new.listen()

        with open(os.open(workspace / "pipe", os.O_RDWR | os.O_NONBLOCK), "rb", 0) as pipe:
            done = run(python(source), on_pause=listen)
            assert pipe.read(4) is None
    assert (done.result.stdout, done.review.valid) == (b"[2, 111]\n", True)


def test_a_folder_with_a_long_path_can_be_renamed(someone):
    workspace, run = someone
    write_files(workspace, {f"{'x' * 200}/{'y' * 200}/z/a": "a\n"})
    done = run(python("import os; os.rename('x' * 200 + '/' + 'y' * 200, 'y'); print(open('y/z/a').read())"))
    assert (done.result.stdout, done.review.accepted) == (b"a\n\n", True)


def test_a_folder_that_is_in_use_is_renamed_or_the_review_says_why_not(someone):
    done = someone[1](
        python("import os; os.chdir('d/e'); os.rename('../../d', '../../g'); print(os.getcwd())")
    )
    if done.record.header.isolation.user_namespace:
        assert "d is in use, so overlayfs could not rename it" in done.review.coverage_errors[0]
    else:
        assert (done.result.stdout, done.review.accepted) == (b"/workspace/g/e\n", True)


@pytest.mark.parametrize(
    "order", ["map write", "write map", "map close write", "close write open map", "update map"]
)
def test_a_mapping_that_misses_a_write_makes_the_evidence_invalid(tmp_path, order):
    source = f"""
        import mmap
        file = open("a", "rb")
        for step in "{order}".split():
            if step == "map":
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            elif step == "write":
                open("a", "r+b", 0).write(b"A")
            elif step == "update":  # As numpy.load does.
                first, file = file, open("a", "r+b", 0); file.write(b"A")
            elif step == "open":
                file = open("a", "rb")
            else:
                file.close(); mapped = None
        print(mapped and mapped[:1])"""
    run = trace(tmp_path, python(source), policy=OPEN, files=FILES, workspace_mode="overlay")
    is_stale = run.result.stdout == b"b'a'\n"
    assert run.result.stderr == b"" and run.review.valid is not is_stale
    assert all("mapping does not show" in it for it in run.review.coverage_errors)


def test_a_program_with_a_link_outside_runs_after_a_chmod(someone):
    workspace, run = someone
    shutil.copyfile("/bin/true", workspace / "tool")
    os.link(workspace / "tool", workspace.parent / "store")
    done = run(shell("chmod +x tool; ./tool"))
    assert [it.operation for it in done.events(path="tool")] == ["metadata_write", "execute"]
    assert done.review.accepted and not os.access(workspace / "tool", os.X_OK)


def test_a_copy_up_that_does_not_fit_is_a_limit_and_not_the_commands_failure(tmp_path):
    files = FILES | {"big": b"x" * (2 << 20)}
    run = trace(
        tmp_path, shell("echo >> big"), policy=OPEN, files=files, workspace_mode="overlay", max_disk=1 << 20
    )
    assert (
        "big could not be changed" in run.review.coverage_errors[0]
        and "--max-disk" in run.review.coverage_errors[0]
    )


@pytest.mark.parametrize(("mode", "name"), [("overlay", "a"), ("overlay", "large"), ("copy", "large")])
def test_a_write_that_no_event_shows_is_found_even_with_the_old_size_and_time(tmp_path, mode, name):
    require(os.geteuid() == 0, "reaching into the sandbox needs root")
    workspace = write_files(tmp_path / "workspace", FILES | {"large": b"x" * (9 << 20)})

    def write(process):
        inside = psutil.Process(process.pid).children(recursive=True)[-1]
        found = os.stat(path := f"/proc/{inside.pid}/root/workspace/{name}")
        with open(path, "r+b") as file:
            file.write(b"!")
        os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))

    run = paced_run(workspace, shell(PAUSE), "--workspace-mode", mode, on_pause=write)
    assert run.review.coverage_errors == [f"{name} changed, and no event explains it"]


def test_a_renamed_secret_stays_one_after_the_kernel_has_forgotten_its_inode(someone):
    workspace, run = someone
    write_files(workspace, {"private/key": SECRET, ".env": "API_TOKEN=made-up-token-1c9d7e\n"})
    script = f"mv private/key key; cut -d= -f2 .env > copy; {PAUSE}; wc -c < key; echo >> key; cat copy"
    done = run(shell(script), policy=OPEN | {"read": ["**", "!private/**"]}, on_pause=evict)
    assert done.review.valid and ("open_read", "key") in {
        (it.operation, os.path.basename(it.path)) for it in done.review.violations
    }
    stored = b"".join(it.read_bytes() for it in (done.record.path / "contents").iterdir())
    stored += b"".join(it.data for it in done.record.output)
    assert SECRET.encode() not in stored and b"made-up-token" not in stored


def test_a_linked_worktree_can_commit_as_root_and_under_bubblewrap(tmp_path):
    need("git", "bwrap")
    main = write_files(tmp_path / "main", FILES)
    commit = "git -c user.name=a -c user.email=a@b commit -qam"
    subprocess.run(
        f"git init -q; git add .; {commit} 1; git worktree add -q ../w", shell=True, cwd=main, check=True
    )
    script = f"git mv d g; echo 1 >> a; {commit} 2; git status -s; git log --format=%s"
    nested = ["bwrap", "--dev-bind", "/", "/", "--bind", "/workspace", "/tmp", "--chdir", "/tmp"]
    for name, options, prefix in (("root", ["--as-root"], []), ("nested", [], nested)):
        run = paced_run(tmp_path / "w", [*prefix, *shell(script)], *OVERLAY, *options, name=name)
        assert (run.result.stdout, run.review.accepted, is_overlay(run)) == (b"2\n1\n", True, True)
        assert b"rename from d/e/f\nrename to g/e/f\n" in patch(run)
