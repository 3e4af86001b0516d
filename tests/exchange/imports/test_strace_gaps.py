"""What a log does not show makes the evidence invalid, with a reason that names the cause."""

import gzip
import re

import pytest

from support import FILES, python, shell, write_files
from support.stracing import POLICY, imported, strace

pytestmark = pytest.mark.live

HARMLESS = shell("cat input/data.txt > work/copy; rm work/copy")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    log = strace(tmp_path_factory.mktemp("whole"), HARMLESS, "-f -y")
    assert imported(log).review.accepted
    return log.read_bytes()


def errors_of(tmp_path, text):
    (tmp_path / "log").write_bytes(text)
    result = imported(tmp_path / "log")
    assert not (result.review.valid or result.review.behavior_accepted or result.review.accepted)
    return result.errors


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-y", "was not followed; use strace -f"),
        ("-f -y -e trace=openat", "does not start with the program"),
        ("-f -y -e trace=%file", "filtered"),
        ("-f -y -e trace=%file,%process", "filtered"),
        ("-f -y -e trace=%file,%process,%desc,%network", "filtered"),
        ("-f -y -qq -e trace=%process", "filtered"),
        ("-f -y -e trace=!openat", "filtered"),
        ("-f -y -e trace=!read", "filtered"),
        ("-y -e trace=!clone,vfork", "filtered"),
        ("-f -y -z", "filtered"),
        ("-f -y -X raw", "does not name its flags, as with strace -X raw"),
        ("-f -y -e raw=unlinkat", "does not show the name that it gave; -e raw="),
        ("-f -y -e inject=unlinkat:retval=0", "made up its result"),
        ("-f -y -C -e trace=%file,%process", "filtered"),
        ("-f -y -e trace=%file,%process,%desc,%memory", "filtered"),
        ("-f -y -e trace=!set_tid_address", "filtered"),
        ("-f -y -e trace=!mprotect", "filtered"),
        ("-f -y -e status=!failed", "filtered"),
        ("-f -y -Z", "filtered"),
        ("-f -y -P input/data.txt", "filtered"),
    ],
)
def test_a_log_that_strace_was_told_to_thin_out(tmp_path, flags, cause):
    assert cause in errors_of(tmp_path, strace(tmp_path, HARMLESS, flags).read_bytes())


@pytest.mark.parametrize(
    ("options", "thinning"),
    [("-f", "-z"), ("-f -yy -ttt", "-e trace=%file"), ("-ff -y -tt", "-e trace=!read"), ("-f -y -r", "-Z")],
)
def test_a_filtered_log_gets_one_command_that_records_a_whole_one(tmp_path, options, thinning):
    program = shell("cat input/data.txt > /dev/null")
    for name in ("filtered", "again"):
        (tmp_path / name).mkdir()
    errors = imported(strace(tmp_path / "filtered", program, f"{options} {thinning}")).errors
    (advised,) = re.findall(r"record it again with no filter: strace (.*?) -o LOG COMMAND", errors)
    assert advised == f"{options} -s 256"
    assert imported(strace(tmp_path / "again", program, advised)).review.valid


def test_the_command_to_record_again_keeps_argument_names_only_if_the_log_has_them(tmp_path):
    log = b'5 execve(pathname="/gone", argv=["gone"], envp=0x1) = 0\n5 exit_group(status=0) = ?\n'
    assert "strace -f -N -s 256" in errors_of(tmp_path, log)
    (plain := tmp_path / "plain").mkdir()
    assert "strace -f -s 256" in errors_of(plain, re.sub(rb"\w+=", b"", log))


def test_a_log_without_connect_is_known_by_its_sockets(tmp_path):
    program = """
        import _socket
        server, client = _socket.socket(), _socket.socket()
        server.bind(("127.0.0.1", 0)), server.listen()
        client.connect(server.getsockname()), client.send(b"x")
    """
    assert (
        "no call has connected"
        in imported(strace(tmp_path, python(program), "-f -yy -e trace=!connect")).errors
    )


def test_no_cut_leaves_a_log_valid(tmp_path, whole):
    for length in [*range(200, len(whole), len(whole) // 12), whole.rindex(b"\n", 0, -1), len(whole) - 3]:
        assert "the log stops before" in errors_of(tmp_path, whole[:length])
    assert "gzip stream stops short" in errors_of(tmp_path, gzip.compress(whole)[:-4])
    assert "does not start with the program" in errors_of(tmp_path, whole.partition(b"\n")[2])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Segmentation fault", r"not strace's.*\(log, line 2\)"),
        (b'brk(NULLopenat(AT_FDCWD, "/a", O_RDONLY) = 3', "not strace's"),
        (b'unlink("/very/long"...) = 0', "shortens the name"),
        (b'read(77, "x", 1) = 1', "what descriptor 77 is"),
        (b'unlinkat(77, "x", 0) = 0', "what descriptor 77 is"),
        (b"io_uring_setup(1, {flags=0}) = 3<anon_inode:[io_uring]>", "io_uring_setup"),
        (b"syscall_0x3e7(0x1, 0x2) = 0", "syscall_0x3e7"),
        (b'mount("a", "/b", NULL, MS_BIND, NULL) = 0', "called mount"),
        (b"unshare(CLONE_NEWUSER|CLONE_NEWNS) = 0", "new namespace"),
        (b'sethostname("a", 1) = 0', "called sethostname"),
        (b"ioctl(9</srv/a>, FIDEDUPERANGE, 0x1) = 0", "FIDEDUPERANGE"),
        (b"connect(9<socket:[1]>, 0x7ffc1000, 16) = 0", "does not show the address"),
        (b'open("/proc/1/mem", O_RDONLY) = 9</proc/1/mem>', "memory of another process"),
        (b'chmod("/proc/1/cwd/a", 0600) = 0', "link in /proc"),
        (b"prctl(0x63 /* PR_??? */, 0, 0, 0, 0) = 0", "option 0x63"),
        (b"fcntl(0, 0x4ff /* F_??? */, 0) = 0", "command 0x4ff"),
        (b"ioctl(9</dev/userfaultfd>, _IOC(_IOC_NONE, 0xaa, 0, 0), 0) = 8", "userfaultfd"),
        (b"ioctl(9</srv/a>, FS_IOC_SHUTDOWN, [0]) = 0", "FS_IOC_SHUTDOWN"),
        (b"ioctl(9</srv/a>, _IOC(_IOC_READ, 0x15, 0x9, 0x11), 0x1) = 0", "is not known"),
        (b"clone3({flags=CLONE_EMPTY_MNTNS, exit_signal=0}, 88) = 7", "new namespace"),
        (b"clone3({flags=CLONE_VM|0x2000000000, exit_signal=0}, 88) = 7", "does not name all its flags"),
        (b"clone3(0x7ffc10000000, 88) = 7", "-e verbose="),
        (b'open_tree(AT_FDCWD, "/a", OPEN_TREE_CLONE) = 9', "called open_tree"),
        (b"open_by_handle_at(0, {handle_bytes=8}, O_RDONLY) = 9", "behind a handle"),
        (b"syscall_0x1c4(0x3, 0x7ffc10000000, 0x180, 0, 0, 0) = 0", "fchmodat2.*older than the call"),
        (b"<... execve resumed>) = 0", "-qqq"),
        (b"<... openat resumed>) = 3", "whose start is not in the log"),
        (b'unlink("/a" <unfinished ...>', "left unfinished"),
    ],
)
def test_one_line_that_hides_something(tmp_path, whole, line, cause):
    first, _, rest = whole.partition(b"\n")
    assert re.search(cause, errors_of(tmp_path, b"%s\n%s %s\n%s" % (first, first.split()[0], line, rest)))


def test_an_unknown_call_that_fails_hides_nothing(tmp_path):
    program = "import ctypes; c = ctypes.CDLL(None); c.syscall(999); c.open(1, 0); c.open(b'x' * 5000, 0)"
    assert imported(strace(tmp_path, python(program))).review.accepted


def test_a_call_that_never_returned_is_still_an_attempt(tmp_path, whole):
    pid = whole.split()[0]
    (tmp_path / "log").write_bytes(
        whole[: whole.index(b"\n") + 1] + pid + b' unlink("/srv/a" <unfinished ...>'
    )
    (violation,) = imported(tmp_path / "log").review.violations
    assert (violation.path, violation.event.completed, violation.event.errno) == ("/srv/a", False, None)


def test_a_relative_name_needs_a_working_folder(tmp_path):
    log, workspace = strace(tmp_path, ["cat", "private/secret.txt"], "-f"), tmp_path / "workspace"
    assert "does not show its working folder" in imported(log, workspace=workspace).errors
    told = imported(log, cwd=workspace)
    assert told.review.valid and ("open_read", "private/secret.txt") in told.violations


def test_a_missing_file_of_ff_is_a_child_that_was_not_followed(tmp_path):
    prefix = strace(tmp_path, HARMLESS, "-ff -y -tt")
    next(path for path in tmp_path.glob("log.*") if b"unlinkat" in path.read_bytes()).unlink()
    assert "was not followed" in imported(prefix).errors


def test_ff_without_times_cannot_order_a_link_against_its_use(tmp_path):
    waited = "ln -s ../input/data.txt work/l; chmod 600 work/l"
    assert imported(strace(tmp_path / "a", shell(waited), "-ff -y")).violations == {
        ("metadata_write", "input/data.txt")
    }
    racing = shell(
        "(read line < work/go; chmod 600 work/l) & ln -s ../input/data.txt work/l; echo > work/go; wait"
    )
    racing[-1] = "mkfifo work/go; " + racing[-1]
    assert "no -tt" in imported(strace(tmp_path / "b", racing, "-ff -y")).errors
    timed = imported(strace(tmp_path / "c", racing, "-ff -y -tt"))
    assert timed.review.valid and timed.violations == {("metadata_write", "input/data.txt")}


@pytest.mark.parametrize(
    ("flags", "script", "is_here"),
    [
        ("-f", "cat work/way/secret.txt", True),
        ("-f -y", "chmod 600 work/way/secret.txt", True),
        ("-f -y", "test -L work/way && chmod 600 work/way/secret.txt", False),
    ],
)
def test_an_older_symlink_that_the_log_does_not_resolve(tmp_path, flags, script, is_here):
    link = write_files(tmp_path / "workspace", FILES) / "work/way"
    link.symlink_to("../private")
    log = strace(tmp_path, shell(script), flags)
    if not is_here:
        link.unlink()
    assert "work/way seems to be a symlink" in imported(log).errors


@pytest.mark.parametrize(
    ("asked", "cause"),
    [({"outputs": {"work/copy": {}}}, "final state"), ({"service": {"port": 8765}}, "no journal")],
)
def test_a_log_has_no_final_files_and_no_journal(tmp_path, whole, asked, cause):
    (tmp_path / "log").write_bytes(whole)
    result = imported(tmp_path / "log", POLICY | asked)
    assert cause in result.errors and not (result.review.artifact_accepted or result.review.service_complete)
