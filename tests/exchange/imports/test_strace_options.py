"""The output options of newer releases of strace are read, or a message names them."""

import re
import shutil
from pathlib import Path

import pytest

from support import python, shell
from support.stracing import imported, strace
from tracewake.exchange._import.limits import SourceError

pytestmark = pytest.mark.live

READER = shell("cat private/secret.txt; exit 3")
READ = {("open_read", "private/secret.txt"), ("read", "private/secret.txt")}


def test_a_log_from_strace_7_2(tmp_path):
    """Of READER, with -f -yy -tt -Y -N -X verbose --color=always -C -U wall-total,name,calls."""
    result = imported(Path(shutil.copy(Path(__file__).with_name("strace-7.2.log.gz"), tmp_path)))
    assert (result.errors, result.violations, result.review.exit_code) == ("", READ, 3)


def test_files_of_ff_with_always_show_pid(tmp_path):
    prefix = strace(tmp_path, READER, "-ff -y -tt")
    for part in tmp_path.glob("log.*"):
        part.write_bytes(re.sub(rb"(?m)^(?=.)", b"%-5d " % int(part.suffix[1:]), part.read_bytes()))
    for source in (prefix, part):
        result = imported(source)
        assert (result.errors, result.violations) == ("", READ)


def test_a_name_cannot_pose_as_a_constant_or_an_argument_name(tmp_path):
    program = """
        import os
        os.makedirs(pose := "work/1 /* X */")
        os.write(os.open(pose + "a=b", os.O_WRONLY | os.O_CREAT), b"x")
    """
    result = imported(strace(tmp_path, python(program), "-f -y -X verbose"))
    assert result.review.accepted
    assert [event.path for event in result.record.events if event.operation == "write"] == [
        bytes(tmp_path / "workspace/work/1 /* X */a=b")
    ]


def test_a_child_whose_name_starts_with_a_digit(tmp_path):
    program = """
        import ctypes, os
        ctypes.CDLL(None).prctl(15, b"7z,(a")
        os.waitpid(os.fork() or os._exit(0), 0)
    """
    assert imported(strace(tmp_path, python(program), "-f -y -Y")).review.accepted


def test_a_call_after_the_table_still_counts(tmp_path):
    strace(tmp_path, shell("true"), "-f -y -C -A")
    result = imported(strace(tmp_path, READER, "-f -y -C -A"))
    assert "strace -A" in result.errors and result.violations >= READ


@pytest.mark.parametrize(
    ("flags", "save", "cause"),
    [
        ("-f -c", bytes, "only the table of strace -c"),
        ("-f", lambda log: re.sub(rb"(?m)^\d+ +", rb"\g<0>[unconfined_t] ", log), "--secontext"),
        ("-f", lambda log: log.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_a_form_that_cannot_be_read_is_named(tmp_path, flags, save, cause):
    log = strace(tmp_path, READER, flags)
    log.write_bytes(save(log.read_bytes()))
    with pytest.raises(SourceError, match=cause):
        imported(log)


def test_a_log_that_was_copied_from_a_chat(tmp_path):
    log = strace(tmp_path, READER)
    log.write_bytes(b"```\n%s```\n" % log.read_bytes())
    assert "Markdown's fence" in imported(log).errors


@pytest.mark.parametrize(
    ("lines", "violations"),
    [
        ('execveat(AT_FDCWD, "/srv/a", ["a"], NULL, AT_EXECVE_CHECK) = 0', set()),
        ("ioctl(9</srv/a>, FS_IOC_GETFSUUID, {len=16}) = 0", set()),
        ("ioctl(9</srv/a>, FS_IOC_ENABLE_VERITY, 0x1) = 0", {("metadata_write", "/srv/a")}),
        ('pidfd_open(1, 0) = 8\nioctl(8, PIDFD_GET_NET_NAMESPACE, 0) = 9\nread(9, "a", 1) = 1', set()),
        ("open_by_handle_at(FD_PIDFS_ROOT, {handle_bytes=8}, O_RDONLY) = 9", set()),
        ("getsockopt(0, SOL_SOCKET, SO_PEERPIDFD, [9], [4]) = 0\nioctl(9, PIDFD_GET_INFO, 0x1) = 0", set()),
        ('open_tree(AT_FDCWD, "/srv", 0) = 9\nunlinkat(9, "a", 0) = 0', {("remove", "/srv/a")}),
        (
            'open("/srv/a", O_RDONLY|O_PATH) = 8\nopenat(8, "", O_WRONLY|O_EMPTYPATH) = 9',
            {("open_write", "/srv/a")},
        ),
        (
            'open("/srv/a", O_RDONLY|O_PATH) = 8\nopenat(8, "", O_WRONLY|0x4000000) = 9',
            {("open_write", "/srv/a")},
        ),
        ('open("/srv/a", O_RDONLY|O_PATH) = 8\nfcntl(8, F_DUPFD_QUERY, 8) = 1\nwrite(1, "a", 1) = 1', set()),
    ],
)
def test_newer_calls_as_strace_writes_them(tmp_path, lines, violations):
    log = strace(tmp_path, shell("true"), "-y")
    first, rest = log.read_text().split("\n", 1)
    log.write_text(f"{first}\n{lines}\n{rest}")
    result = imported(log)
    assert (result.errors, result.violations) == ("", violations)
