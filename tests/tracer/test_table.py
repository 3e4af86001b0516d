"""The table of system calls is complete, agrees with the kernel's headers, and every decoded row works."""

import errno
import os
import runpy
import struct
from pathlib import Path

import pytest

from support import FILES, need, trace
from support.calls import program
from tracewake.records._format.model import DetailLevel
from tracewake.records._format.syscalls import HARMLESS
from tracewake.tracer._kernel import seccomp
from tracewake.tracer._kernel.architectures import ARCHITECTURES, native
from tracewake.tracer._syscalls import seccomp_stages, table

ROOT = Path(__file__).parents[2]
HEADERS = {
    "x86_64": ("/usr/include/x86_64-linux-gnu", "/usr/x86_64-linux-gnu/include"),
    "aarch64": ("/usr/include/aarch64-linux-gnu", "/usr/aarch64-linux-gnu/include"),
}


def test_every_call_has_exactly_one_class():
    names = {name for architecture in ARCHITECTURES.values() for name in architecture.numbers}
    assert sorted([*table.ROWS, *table.ABSENT, *HARMLESS]) == sorted(names)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_numbers_are_those_of_the_kernels_headers(name):
    need("cc")
    folder = next((folder for folder in HEADERS[name] if os.path.exists(f"{folder}/asm/unistd.h")), None)
    if folder is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there are no kernel headers for {name}")
    theirs = runpy.run_path(ROOT / "scripts/syscall_numbers.py")["numbers"](folder)
    ours = ARCHITECTURES[name].numbers
    # Headers newer than the table have numbers past its end, which are gaps when they succeed.
    assert len(theirs) > 290
    assert {
        call: number for call, number in theirs.items() if number <= max(ours.values())
    }.items() <= ours.items()
    assert len(set(ours.values())) == len(ours)


def test_the_coverage_page_is_generated_from_the_table():
    page = runpy.run_path(ROOT / "scripts/coverage_page.py")["page"]()
    assert (ROOT / "docs/reference/system-calls.md").read_text() == page, "run: make docs"


def run_filter(code, architecture, number, *arguments):
    """Classic BPF, as far as the filter uses it. This is the only run that the other processor's gets."""
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    instructions, at, value = list(struct.iter_unpack("HBBI", code)), 0, 0
    while True:
        operation, if_true, if_false, operand = instructions[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation in (0x15, 0x35):
            at += if_true if value == operand or (operation == 0x35 and value > operand) else if_false
        else:
            value = {0x20: lambda k: struct.unpack_from("<I", data, k)[0], 0x54: value.__and__}[operation](
                operand
            )


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_the_filter_stops_all_that_is_not_known_to_be_harmless(architecture):
    code, numbers = seccomp_stages.first(architecture, DetailLevel.ACCESS), architecture.numbers
    codes = [code, *(later for _, later in seccomp_stages.later(architecture, DetailLevel.ACCESS))]

    def action(name, *arguments):
        return min(
            run_filter(each, architecture.audit, numbers.get(name, name), *arguments) for each in codes
        )

    assert {action(name) for name in HARMLESS & numbers.keys()} == {seccomp.ALLOW}
    always = {name for name, row in table.ROWS.items() if row.detail is DetailLevel.ACCESS and not row.when}
    assert {action(name) for name in always & numbers.keys()} == {seccomp.STOP}
    assert {action(number) for number in set(range(600)) - set(numbers.values())} == {seccomp.STOP}
    assert action("read") == action("mmap", 0, 1, 3, 0x22) == action("clone", 17) == seccomp.ALLOW
    assert action("openat") == action("mmap", 0, 1, 3, 2) == action("clone", 0x800011) == seccomp.STOP
    assert action(999) == action(0x40000000 | numbers["getpid"]) == seccomp.STOP
    assert run_filter(code, 0x40000003, numbers["getpid"]) == seccomp.STOP
    assert action("clone3") == seccomp.ABSENT


def test_an_unknown_call_that_succeeds_is_invalid():
    from tracewake.tracer._fs.resolver import PathResolver
    from tracewake.tracer._observer.dispatch import SyscallDispatcher
    from tracewake.tracer._state.event_buffer import OBSERVER, EventBuffer
    from tracewake.tracer._state.tasks import Tracee
    from tracewake.tracer._syscalls.syscall import TraceContext

    # No kernel has a call that the table lacks, so the stop is scripted.
    event_buffer, events, task = EventBuffer(lambda batch: None), [], Tracee(2, OBSERVER)
    event_buffer.on_event = events.append
    dispatcher = SyscallDispatcher(TraceContext(PathResolver(), None, None, event_buffer, (), ()))
    for result in (-errno.ENOSYS, 0):
        dispatcher.enter(task, (native().audit, 999, 0, 0, 0, 0, 0, 0))
        dispatcher.leave(task, result)
    assert [(event.operation, event.call) for event in events] == [("gap", "system call 999")]


# Each call is made in a folder of its own, with the file `f`, the folder `d` and `l`, a symlink to `f`.
# `at` is a descriptor of that folder, `f` and `g` are open on `f` and `g`, and `here` is its path.
# On the right: each event that the call must give, as operation, path and target.
LIVE = {
    "open": ("here + 'l', 0", "open_read f"),
    "openat": ("at, 'l', os.O_WRONLY", "open_write f"),
    "openat2": ("at, 'l', struct.pack('3Q', os.O_RDWR, 0, 0), 24", "open_read f, open_write f"),
    "creat": ("here + 'n', 0o600", "create n, open_write n"),
    # These give no event. test_unseen.py has the race that they are stopped for.
    "close": ("f", ""),
    "close_range": ("f, g, 0", ""),
    "dup2": ("f, g", ""),
    "dup3": ("f, g, 0", ""),
    # Nor do these. test_stages.py and test_own_sandboxes.py have what follows from them.
    "recvmsg": ("f, buffer, 0", ""),
    "recvmmsg": ("f, buffer, 1, 0, 0", ""),
    "clone": ("0x10000, 0, 0, 0, 0", ""),
    "seccomp": ("1, 0, 0", ""),
    "prctl": ("4, 1, 0, 0, 0", ""),
    "sethostname": ("0, 99", ""),
    "setdomainname": ("0, 99", ""),
    "mkdir": ("here + 'n/', 0o700", "mkdir n"),
    "mkdirat": ("at, 'd/../n', 0o700", "mkdir n"),
    "mknod": ("here + 'n', 0o10600, 0", "create n"),
    "mknodat": ("at, 'n', 0o100600, 0", "create n"),
    "symlink": ("'f', here + 'n'", "symlink n"),
    "symlinkat": ("'f', at, 'n'", "symlink n"),
    "unlink": ("here + 'l'", "remove l"),
    "rmdir": ("here + 'd'", "remove d"),
    "unlinkat": ("at, 'd', 0x200", "remove d"),
    "link": ("here + 'l', here + 'n'", "link l n"),
    "linkat": ("at, 'l', at, 'n', FOLLOW", "link f n"),
    "rename": ("here + 'l', here + 'n'", "rename l n"),
    "renameat": ("at, 'f', at, 'l'", "rename f l"),
    "renameat2": ("at, 'f', at, 'n', 1", "rename f n"),
    "truncate": ("here + 'l', 1", "truncate f"),
    "ftruncate": ("f, 1", "truncate f"),
    "fallocate": ("f, 0, 0, 99", "write f"),
    "chmod": ("here + 'l', 0o600", "metadata_write f"),
    "fchmod": ("f, 0o600", "metadata_write f"),
    "fchmodat": ("at, 'l', 0o600", "metadata_write f"),
    "fchmodat2": ("f, '', 0o600, EMPTY_PATH", "metadata_write f"),
    "chown": ("here + 'l', -1, -1", "metadata_write f"),
    "lchown": ("here + 'l', -1, -1", "metadata_write l"),
    "fchown": ("f, -1, -1", "metadata_write f"),
    "fchownat": ("at, 'l', -1, -1, NOFOLLOW", "metadata_write l"),
    "utime": ("here + 'l', 0", "metadata_write f"),
    "utimes": ("here + 'l', 0", "metadata_write f"),
    "futimesat": ("at, 'l', 0", "metadata_write f"),
    "utimensat": ("at, 'l', 0, NOFOLLOW", "metadata_write l"),
    "setxattr": ("here + 'l', 'user.a', 'v', 1, 0", "metadata_write f"),
    "lsetxattr": ("here + 'l', 'user.a', 'v', 1, 0", "metadata_write l"),
    "fsetxattr": ("f, 'user.a', 'v', 1, 0", "metadata_write f"),
    "setxattrat": ("at, 'l', NOFOLLOW, 'user.a', bytes(16), 16", "metadata_write l"),
    "removexattr": ("here + 'l', 'user.a'", "metadata_write f"),
    "lremovexattr": ("here + 'l', 'user.a'", "metadata_write l"),
    "fremovexattr": ("f, 'user.a'", "metadata_write f"),
    "removexattrat": ("at, 'l', NOFOLLOW, 'user.a'", "metadata_write l"),
    "file_setattr": ("at, 'l', bytes(24), 24, NOFOLLOW", "metadata_write l"),
    "ioctl": ("f, 0x40086602, bytes(8)", "metadata_write f"),
    "mmap": ("0, 1, 3, mmap.MAP_SHARED, f, 0", "map_read f, map_write f"),
    "mprotect": ("dormant(f), 1, 1", "map_read f"),
    "pkey_mprotect": ("dormant(f), 1, 3, -1", "map_read f, map_write f"),
    "execve": ("here + 'l', 0, 0", "execute f"),
    "execveat": ("at, 'l', 0, 0, 0", "execute f"),
    "connect": ("unix(), address('l'), 110", "connect f"),
    "bind": ("unix(), address('n'), 110", "bind n"),
    "listen": ("socket.socket().detach(), 1", "bind 0.0.0.0:0"),
    "sendto": ("unix(), 'x', 1, 0, address('l'), 110", "send f"),
    "sendmsg": ("unix(), message('l'), 0", "send f"),
    "sendmmsg": ("unix(), message('l') + message('g'), 2, 0", "send f, send g"),
    "read": ("f, buffer, 2", "read f"),
    "pread64": ("f, buffer, 2, 0", "read f"),
    "readv": ("f, vector, 1", "read f"),
    "preadv": ("f, vector, 1, 0, 0", "read f"),
    "preadv2": ("f, vector, 1, 0, 0, 0", "read f"),
    "write": ("f, buffer, 2", "write f"),
    "pwrite64": ("f, buffer, 2, 0", "write f"),
    "writev": ("f, vector, 1", "write f"),
    "pwritev": ("f, vector, 1, 0, 0", "write f"),
    "pwritev2": ("f, vector, 1, 0, 0, 0", "write f"),
    "sendfile": ("g, f, 0, 2", "read f, write g"),
    "copy_file_range": ("f, 0, g, 0, 2, 0", "read f, write g"),
    "splice": ("f, 0, os.pipe()[1], 0, 2, 0", "read f"),
    "stat": ("here + 'l', buffer", "metadata f"),
    "lstat": ("here + 'l', buffer", "metadata l"),
    "fstat": ("f, buffer", "metadata f"),
    "newfstatat": ("at, 'l', buffer, NOFOLLOW", "metadata l"),
    "statx": ("at, 'l', NOFOLLOW, 0, buffer", "metadata l"),
    "statfs": ("here + 'l', buffer", "metadata f"),
    "fstatfs": ("f, buffer", "metadata f"),
    "access": ("here + 'l', 0", "metadata f"),
    "faccessat": ("at, 'l', 0", "metadata f"),
    "faccessat2": ("at, 'l', 0, NOFOLLOW", "metadata l"),
    "readlink": ("here + 'l', buffer, 9", "metadata l"),
    "readlinkat": ("at, 'l', buffer, 9", "metadata l"),
    "chdir": ("here + 'd'", "metadata d"),
    "fchdir": ("at", "metadata ."),
    "getdents": ("at, buffer, 999", "metadata ."),
    "getdents64": ("at, buffer, 999", "metadata ."),
    "getxattr": ("here + 'l', 'user.a', buffer, 9", "metadata f"),
    "lgetxattr": ("here + 'l', 'user.a', buffer, 9", "metadata l"),
    "fgetxattr": ("f, 'user.a', buffer, 9", "metadata f"),
    "getxattrat": ("at, 'l', NOFOLLOW, 'user.a', bytes(16), 16", "metadata l"),
    "listxattr": ("here + 'l', buffer, 9", "metadata f"),
    "llistxattr": ("here + 'l', buffer, 9", "metadata l"),
    "flistxattr": ("f, buffer, 9", "metadata f"),
    "listxattrat": ("at, 'l', NOFOLLOW, buffer, 9", "metadata l"),
    "file_getattr": ("at, 'l', buffer, 24, NOFOLLOW", "metadata l"),
    "name_to_handle_at": ("at, 'l', bytes(200), buffer, FOLLOW", "metadata f"),
    "inotify_add_watch": ("call('inotify_init1', 0), here + 'l', 0x2000002", "metadata l"),
    # These come last, since they change how names are walked.
    "unshare": ("0x20000", ""),
    "mount": ("'none', here + 'd', 'tmpfs', 0, 0", ""),
    "umount2": ("here + 'd', 0", ""),
    "pivot_root": ("here, here + 'd'", ""),
    "chroot": ("here", ""),
    "fchroot": ("f, 0", ""),
    "open_tree": ("at, 'd', 1", ""),
    "move_mount": ("at, 'd', at, 'f', 0", ""),
    "mount_setattr": ("at, 'd', 0, bytes(32), 32", ""),
}

HARNESS = """
buffer = ctypes.create_string_buffer(4096)
vector = struct.pack("PN", ctypes.addressof(buffer), 2)
kept = []
def unix(): return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).detach()
def address(name): return struct.pack("H108s", socket.AF_UNIX, (here + name).encode())
def dormant(file): return call("mmap", 0, 1, 0, mmap.MAP_SHARED, file, 0)
def message(name):
    kept.append(ctypes.create_string_buffer(address(name)))
    return struct.pack("PI52x", ctypes.addressof(kept[-1]), 110)
for name, arguments in CALLS.items():
    here = f"/workspace/work/{name}/"
    os.makedirs(here + "d"); write(here + "f", "content"); write(here + "g"); os.symlink("f", here + "l")
    at, f, g = os.open(here, os.O_RDONLY), os.open(here + "f", os.O_RDWR), os.open(here + "g", os.O_RDWR)
    arguments = eval(f"({arguments},)")
    fails(os.rmdir, f"/begin/{name}"); call(name, *arguments); fails(os.rmdir, "/end")
"""


@pytest.fixture(scope="module")
def live_events(tmp_path_factory):
    calls = {name: arguments for name, (arguments, _) in LIVE.items() if name in native().numbers}
    run = trace(
        tmp_path_factory.mktemp("live"), program(f"CALLS = {calls}\n{HARNESS}"), files=FILES, detail="all"
    )
    assert (run.result.stderr, run.review.coverage_errors) == (b"", [])
    events, current = {}, []
    for event in run.record.events:
        if event.path and event.path.startswith((b"/begin/", b"/end")):
            current = events.setdefault(event.path.decode().rpartition("/")[2], [])
        else:
            current.append(event)
    return events


def test_each_decoded_call_has_a_live_case():
    assert LIVE.keys() == {name for name, row in table.ROWS.items() if row.decoded}


@pytest.mark.parametrize("name", [name for name in LIVE if name in native().numbers])
def test_a_decoded_call_gives_its_events(live_events, name):
    def told(event):
        names = (path.decode() for path in (event.path, event.target) if path)
        within = (
            os.path.relpath(path, f"/workspace/work/{name}") if path[0] == "/" else path for path in names
        )
        return " ".join((event.operation, *within))

    assert ", ".join(map(told, live_events[name])) == LIVE[name][1]
    assert {event.call for event in live_events[name]} <= {name}
