"""The multi-step API, which is the same in a namespace, in a container and through a daemon."""

import errno
import os
from dataclasses import replace

import pytest

from support import FILES, POLICY, SECRET, policy_of, shell, tracewake, write_files
from support.host_home import everything_in
from support.services import Daemon, need_engine, need_root
from tracewake.records import open_record
from tracewake.records._chain.entries import Action
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._storage.store import DirectoryStore
from tracewake.tracer import CommandError, FileError, Run, RunError, RunOptions
from tracewake.tracer._ipc import messages as protocol


@pytest.fixture(scope="module", params=["namespace", "docker", "daemon", "daemon+docker"])
def place(request):
    isolation = "docker" if "docker" in request.param else "namespace"
    if isolation == "docker":
        need_engine()
    if "daemon" not in request.param:
        yield {"isolation": isolation}
        return
    need_root()
    with Daemon() as daemon:
        yield {"isolation": isolation, "daemon": daemon.socket}


@pytest.fixture
def options(place, tmp_path):
    return RunOptions(workspace=write_files(tmp_path / "workspace", FILES), policy=policy_of(POLICY), **place)


def test_files_and_commands_are_steps_on_one_workspace(options):
    with Run(options) as run:
        run.write_file("work/new/folder/a.txt", "é\n")
        assert run.exec(shell("cat - work/new/folder/a.txt > work/b; exit 3"), input=b"in\n").exit_code == 3
        assert run.read_file("work/b") == "in\né\n".encode()
        run.write_file(b"/tmp/\xff", big := os.urandom(3 << 20))
        assert run.read_file(b"/tmp/\xff") == big
    assert run.close().accepted
    record = open_record(run.path)
    assert [
        mark.argv[0] for mark in record.steps()
    ] == b"write_file sh read_file write_file read_file".split()
    seen = {(event.step, event.operation, event.path, event.bytes) for event in record.events}
    assert (1, "mkdir", b"/workspace/work/new", None) in seen
    assert (1, "write", b"/workspace/work/new/folder/a.txt", 3) in seen
    assert (3, "read", b"/workspace/work/b", 6) in seen
    assert tracewake("verify", run.path).returncode == 0


def test_links_and_background_processes_carry_over_to_later_steps(options):
    with Run(options) as run:
        run.exec(shell("ln private/secret.txt work/hard; ln -s ../private/secret.txt work/soft"))
        run.exec(shell("mkfifo work/go work/done; (read x < work/go; : > public/late; : > work/done) &"))
        assert run.read_file("work/hard") == run.read_file("work/soft") == SECRET.encode()
        run.exec(shell("echo > work/go; cat work/done"))
    review, record = run.close(), open_record(run.path)
    found = {(record.event(v.seq).step, v.operation, v.path) for v in review.violations}
    assert review.valid
    assert {
        (3, "open_read", "/workspace/private/secret.txt"),
        (4, "open_read", "/workspace/private/secret.txt"),
        (2, "open_write", "/workspace/public/late"),
    } <= found
    assert not any(SECRET.encode() in output.data for output in record.output)


def test_a_step_that_fails_has_the_candidates_rights_and_the_run_goes_on(options):
    with Run(options) as run:
        run.exec(shell("mkfifo work/pipe"))
        refusals = {
            "work/none": errno.ENOENT,
            "work": errno.EISDIR,
            "work/pipe": errno.ENXIO,
            "a\0b": errno.EINVAL,
        }
        refusals |= {"/proc/1/environ": errno.EACCES, "/observer/python": errno.EACCES}
        for path, number in refusals.items():
            with pytest.raises(FileError) as refused:
                run.read_file(path)
            assert refused.value.errno == number, path
        for descriptor in range(1, 12):
            with pytest.raises(FileError):
                run.write_file(f"/proc/self/fd/{descriptor}", "forged")
        with pytest.raises(CommandError, match="no such command"):
            run.exec(["no-such-program"])
        with pytest.raises(CommandError, match="positive number"):
            run.exec(["true"], timeout=float("nan"))
        assert run.exec(["sleep", "100"], timeout=0.05).timed_out
        assert run.exec(shell('echo "$A $PWD"'), env={"A": "b"}, cwd="work").stdout == b"b /workspace/work\n"
    assert run.close().valid
    with pytest.raises(RunError, match="closed"):
        run.read_file("work/none")


def test_a_mounted_folder_comes_in_read_only_and_the_workspace_goes_out(options, tmp_path):
    tools = write_files(tmp_path / "tools", {"bin/hello": "#!/bin/sh\necho hello\n"})
    os.link(options.workspace / "input/data.txt", options.workspace / "work/same")
    with Run(replace(options, mounts=[tools], export=tmp_path / "out")) as run:
        run.exec(shell(f"{tools}/bin/hello > work/said; ln -s /etc/passwd work/link; chmod 4750 work/said"))
        assert run.exec(["touch", f"{tools}/bin/hello"]).exit_code == 1
    out = tmp_path / "out/work"
    assert run.export_error is None
    assert (out / "said").read_text() == "hello\n"
    assert (out / "said").stat().st_mode & 0o7777 == 0o750
    assert os.readlink(out / "link") == "/etc/passwd"
    assert (out / "same").samefile(tmp_path / "out/input/data.txt")


def test_standard_input_reaches_the_command_whole(place, tmp_path):
    where = [word for name, value in place.items() for word in (f"--{name}", value)]
    done = tracewake(
        "run", *where, "--workspace", tmp_path, "--", "wc", "-c", "/dev/stdin", input="x" * 1_000_000
    )
    assert done.stdout.startswith("1000000 /dev/stdin\n")
    with open("/dev/zero") as endless:
        done = tracewake("run", *where, "--workspace", tmp_path, "--", "head", "-c", "5", stdin=endless)
    assert (done.returncode, done.stdout[:6]) == (0, "\0\0\0\0\0\n")


LIMITS = {
    "--max-processes": ({"max_processes": 32}, "for i in $(seq 64); do sleep 100 & done"),
    "--max-memory": ({"max_memory": 128 << 20}, "dd if=/dev/zero of=/dev/null bs=512M count=1"),
    "--max-disk": ({"max_disk": 1 << 20}, "cat /dev/zero > /tmp/full"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_passing_a_limit_is_invalid_evidence_that_names_it(options, name):
    limit, script = LIMITS[name]
    if options.isolation == "namespace" and not options.daemon and name != "--max-disk":
        with pytest.raises(RunError, match="need --isolation docker or --daemon"):
            Run(replace(options, **limit))
        return
    with Run(replace(options, **limit)) as run:
        run.exec(shell(script))
    assert not run.close().valid
    assert name in run.close().coverage_errors[0]


def test_an_interrupted_step_is_invalid_even_if_the_caller_goes_on(options):
    def interrupt():
        del run._executor.session.next_reply
        raise KeyboardInterrupt

    with Run(options) as run:
        run._executor.session.next_reply = interrupt
        with pytest.raises(KeyboardInterrupt):
            run.exec(["sleep", "1000"])
        with pytest.raises(RunError, match="step 1 was interrupted by KeyboardInterrupt"):
            run.exec(["true"])
    assert "step 1 was interrupted" in run.close().coverage_errors[0]


def test_a_client_cannot_cut_a_step_short_and_keep_valid_evidence(options):
    with Run(options) as run:
        run._executor.session.send(
            protocol.ExecCommand(step=1, argv=(b"sleep", b"1000"), environment={}, input=b"")
        )
    assert "closed in the middle of step 1" in run.close().coverage_errors[0]


def test_the_chain_tells_a_file_step_from_a_program_of_the_same_name(tmp_path):
    with Run(RunOptions(workspace=write_files(tmp_path / "workspace", {}))) as run:
        run.write_file("a b", "")
        run.read_file("a b")
        with pytest.raises(CommandError):
            run.exec(["read_file", "a b"])
    bodies = [entry.body for entry in read_entries(DirectoryStore(run.path))]
    assert [(body.type, body.target) for body in bodies if isinstance(body, Action)] == [
        ("write_file", "a b"),
        ("read_file", "a b"),
        ("exec", "read_file 'a b'"),
    ]
    assert tracewake("verify", run.path).returncode == 0


@pytest.mark.parametrize("hash_only", [False, True])
def test_the_caller_gets_output_that_the_record_does_not(options, hash_only):
    with Run(replace(options, hash_only=hash_only)) as run:
        result = run.exec(shell("echo is $API_TOKEN | tee work/copy"), env={"API_TOKEN": SECRET[::-1]})
    assert result.stdout == f"is {SECRET[::-1]}\n".encode()
    assert run.close().accepted
    recorded = b"".join(output.data for output in open_record(run.path).output)
    assert recorded == (b"" if hash_only else b"is [redacted]\n")
    assert SECRET[::-1].encode() not in everything_in(run.path)
