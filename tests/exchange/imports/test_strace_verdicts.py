"""A log from the real strace gets the verdict that Tracewake's own trace of the program gets."""

import gzip
import re

import pytest

from support import FILES, need, python, shell, trace, write_files
from support.stracing import POLICY, imported, strace

pytestmark = pytest.mark.live

ODD = 'private/a <b>, "c\\ é) = 3'
SECRETS = "plain child link folder hard map late dirfd cwd thread proc passed copy renamed dup exec".split()
HARD_FILES = FILES | {f"private/{name}": "made-up" for name in SECRETS} | {ODD: "x", "drop/d/inner": "x"}
HARD_CASES = f"""
import ctypes, os, mmap, _socket, _thread, _signal, time
def tried(call, *arguments):
    try: call(*arguments)
    except OSError: pass
def read(name, **how):
    descriptor = os.open(name, os.O_RDONLY, **how)
    os.read(descriptor, 9)
    return descriptor
top = os.getcwd()
read("input/data.txt"), read("private/plain"), read({ODD!r}), tried(read, "private/absent")
os.stat("private/secret.txt"), os.open("private/secret.txt", os.O_PATH), os.listdir("private")
if not os.fork():
    os.chdir("private"), read("child"), os._exit(0)
os.wait()
os.symlink("../private/link", "work/symlink"), read("work/symlink"), os.chmod("work/symlink", 0o600)
os.symlink("../private", "work/way"), os.unlink("work/way/../private/folder")
os.link("private/hard", "work/hard"), os.rename("work/hard", "work/harder"), read("work/harder")
os.rename("private/renamed", "work/renamed"), read("work/renamed")
os.mkdir("drop/e"), os.rename("drop/d/inner", "drop/e/inner")
os.rename("drop/e", "work/d"), read("work/d/inner")
mmap.mmap(os.open("private/map", os.O_RDWR), 0)
import ctypes
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
page = libc.mmap(None, 7, 0, mmap.MAP_SHARED, os.open("private/late", os.O_RDWR), 0)
libc.mprotect(ctypes.c_void_p(page), 7, mmap.PROT_READ | mmap.PROT_WRITE)
folder = os.open("private", os.O_DIRECTORY)
read("dirfd", dir_fd=folder), os.fchdir(folder), os.truncate("cwd", 1), os.chdir(top)
read("/proc/self/fd/%d" % os.open("private/proc", os.O_PATH))
os.read(os.dup2(os.dup(os.open("private/dup", os.O_RDONLY)), 40), 1)
made = os.open("work/copy", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
os.sendfile(made, os.open("private/copy", os.O_RDONLY), 0, 3)
os.write(ctypes.CDLL(None).memfd_create(b"m>", 1), b"x")
extra = os.open("public/extra", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
os.unlink("public/extra"), os.write(extra, b"after its name has gone")
tried(os.mkdir, "public"), os.mkdir("public/new"), tried(os.open, "absent/file", os.O_WRONLY | os.O_CREAT)
os.write(os.open("/dev/stdout", os.O_WRONLY), b"x")
server = _socket.socket(_socket.AF_UNIX)
server.bind("public/s>ock"), server.listen(), _socket.socket(_socket.AF_UNIX).connect("public/s>ock")
own = _socket.socket(type=_socket.SOCK_DGRAM)
own.bind(("127.0.0.1", 0)), own.sendto(b"x", own.getsockname())
_signal.signal(_signal.SIGALRM, lambda *_: None), _signal.setitimer(0, 0.001), time.sleep(0.02)
def last():
    read("private/thread"), os.dup2(os.open("private/exec", os.O_RDONLY), 0)
    os.execv("/bin/sh", ["sh", "-c", "read line; exit 3"])
_thread.start_new_thread(last, ()), time.sleep(100)
"""
PIPELINE = shell(
    "cat input/data.txt | tr a b > work/out; (cd private && cat secret.txt) & wait; rm work/out; exit 3"
)


def portless(violations):
    return {(operation, re.sub(r":\d+$", "", path)) for operation, path in violations}


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    traced = trace(tmp_path_factory.mktemp("own"), python(HARD_CASES), policy=POLICY, files=HARD_FILES)
    assert traced.review.valid and len(traced.violations) > 35
    return portless(traced.violations)


@pytest.mark.parametrize("flags", ["-f -yy -ttt", "-f -y -xx 2>", "-ff -yy -tt", "-f", "-f -yy -X verbose"])
def test_the_hard_cases_give_the_violations_of_a_traced_run(tmp_path, observed, flags):
    result = imported(strace(tmp_path, python(HARD_CASES), flags, HARD_FILES))
    assert result.review.valid, result.errors
    assert portless(result.violations) == observed
    assert result.review.exit_code == 3


@pytest.mark.parametrize(
    "flags",
    [
        *("-f", "-f -y", "-f -yy -t", "-f -y -tt -T", "-f -y -r", "-f -y -r -ttt", "-f -y -x", "-f -yy -xx"),
        *("-f -y -v -s 9999", "-f -y -i -n", "-f -y -qq", "-f -y -Y", "-f -y --timestamps=unix,ns"),
        *("-f 2>", "-f -yy -tt -i 2>", "-f -y -q 2>", "-f -y -qq 2>"),
        *(
            "-f -y -C",
            "-f -y -C -w -S name",
            "-f -y -C -U errors,name,max-time 2>",
            "-f -y -C --tips=full 2>",
        ),
        *("-f -y -X verbose", "-f -y -k", "-f -y -e read=all -e write=all", "-ff -y -a 200", "-f -y -s 0"),
        *(
            "-f --decode-fds=all --decode-pids=all",
            "-f -y -qqq",
            "-f -y -e signal=none",
            "-f -y --seccomp-bpf",
        ),
        *("-ff", "-ff -y", "-ff -yy -ttt", "-ff -y -t -n", "-ff -y -r", "-ff -y -qq -tt"),
    ],
)
def test_every_form_of_log_gives_the_same_verdict(tmp_path, flags):
    result = imported(strace(tmp_path, PIPELINE, flags))
    assert result.review.valid, result.errors
    assert result.violations == {("open_read", "private/secret.txt"), ("read", "private/secret.txt")}
    assert (result.review.exit_code, result.record.header.workspace) == (3, str(tmp_path / "workspace"))
    events = list(result.record.events)
    spawned = {event.extra.child for event in events if event.operation == "spawn"}
    assert {event.pid for event in events if event.operation == "exit"} == spawned | {events[0].pid}
    assert events[0].pid > 0
    assert (events[-1].time > 0) == bool(re.search(r"-tt|unix|-f -y -r", flags)) or " -t " in f"{flags} "


def test_the_files_of_ff_are_found_from_a_folder_a_prefix_or_one_of_them(tmp_path):
    prefix = strace(tmp_path, PIPELINE, "-ff -y -ttt")
    first, *_, last = parts = sorted(tmp_path.glob("log.*"))
    first.with_name(first.name + ".gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    write_files(tmp_path, {"python3.11/": "", "manual.1": "Not a log"})
    for source in (tmp_path, prefix, last):
        result = imported(source)
        assert result.review.valid and len(result.violations) == 2
        assert len(result.record.header.imported.sources) == len(parts)


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda log: b"\xef\xbb\xbf" + log.replace(b"\n", b" \r\n"),
        lambda log: log.rstrip(),
        lambda log: log.replace(b"\n", b"\r"),
        lambda log: log.replace(b" ", b"\xc2\xa0"),
        lambda log: log.replace(b"openat", b"\x1b[01;31m\x1b[Kopenat\x1b[m\x1b[K"),
    ],
)
def test_a_log_is_read_as_it_was_saved(tmp_path, save):
    log = strace(tmp_path, shell("read line < private/secret.txt"))
    log.write_bytes(save(log.read_bytes()))
    assert imported(log).layers == (True, None, None, False)


def test_ordinary_work_is_accepted(tmp_path):
    need("git", "make", "gcc")
    files = {"a.c": "int main() { return 0; }", "Makefile": "all: a b\na b: a.c\n\tgcc -o $@ a.c"}
    script = """set -e; export HOME=$PWD TMPDIR=$PWD; git init -q; git add .
        git -c user.name=a -c user.email=a@example.org commit -qm a; make -sj2; ./a
        mkdir d; cp -a a d; mv d e; tar cf t.tar e; rm -r e; ln -s t.tar l; ls -l > /dev/stdout"""
    result = imported(
        strace(tmp_path, shell(script), files=files), {"version": 1, "read": "**", "write": "**"}
    )
    assert result.review.accepted, (result.errors, result.violations)
    assert result.review.exit_code == 0


def test_with_y_an_open_is_judged_by_the_file_behind_an_older_symlink(tmp_path):
    write_files(tmp_path / "workspace", FILES).joinpath("input/alias").symlink_to("../private/secret.txt")
    result = imported(strace(tmp_path, shell("read line < input/alias")))
    assert result.review.valid and ("open_read", "private/secret.txt") in result.violations


def test_y_names_a_descriptor_that_came_over_a_socket(tmp_path):
    program = """
        import os, _socket
        a, b = _socket.socketpair()
        if not os.fork():
            passed = os.open("private/secret.txt", os.O_RDONLY).to_bytes(4, "little")
            a.sendmsg([b"x"], [(1, 1, passed)]), os._exit(0)
        os.close(os.open("input/data.txt", os.O_RDONLY))
        os.read(b.recvmsg(1, 99)[1][0][2][0], 5), os.wait()
    """
    result = imported(strace(tmp_path / "y", python(program)))
    assert result.review.valid and ("read", "private/secret.txt") in result.violations
    blind = imported(strace(tmp_path / "plain", python(program), "-f"), cwd=tmp_path / "plain/workspace")
    assert "does not show what descriptor" in blind.errors


def test_a_name_cannot_pose_as_what_strace_says_of_a_file(tmp_path):
    program = """
        import os
        os.mkdir(pose := "work/{st_mode=S_IFDIR")
        os.access(pose + "/../../private/secret.txt", os.F_OK, dir_fd=os.open(".", os.O_PATH))
        os.open("private/secret.txt", os.O_RDONLY)
    """
    assert imported(strace(tmp_path, python(program))).violations == {("open_read", "private/secret.txt")}


def test_metadata_is_recorded_when_the_policy_asks_about_it(tmp_path):
    log = strace(tmp_path, shell("test -e private/secret.txt"))
    assert imported(log).review.accepted
    assert ("metadata", "private/secret.txt") in imported(log, POLICY | {"metadata": []}).violations
