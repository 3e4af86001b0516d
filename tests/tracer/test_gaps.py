"""What the observer cannot follow is refused, or makes the evidence invalid with a named reason."""

import os

import pytest

from support import FILES, SECRET, trace
from support.calls import compile_c, program

ALLOW_ALL = """
    code = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
    header = struct.pack("HP", 1, ctypes.addressof(code))
"""
CHILD = "child = os.fork() or time.sleep(30)\n"

CASES = {
    "a seccomp listener": (ALLOW_ALL + "    assert call('seccomp', 1, 8, header) > 0", "seccomp"),
    "joining a namespace": (
        "assert call('unshare', 0x14000000) == 0\n"
        "assert call('setns', os.open('/proc/self/ns/uts', os.O_RDONLY), 0) == 0",
        "setns",
    ),
    "a child that shares descriptors": ("call('clone', 0x400 | 17, 0, 0, 0, 0) or os._exit(0)", "shares"),
    "asynchronous I/O": (
        "context = ctypes.c_ulong(); call('io_setup', 1, ctypes.byref(context))\n"
        "assert call('io_submit', context.value, 0, 0) == 0",
        "io_submit",
    ),
    "another process's memory file": (CHILD + "open(f'/proc/{child}/mem')", "memory of another process"),
    "another process's memory": (
        CHILD + "assert call('process_vm_readv', child, 0, 0, 0, 0, 0) == 0",
        "memory",
    ),
    "another's descriptor": (
        CHILD + "assert call('pidfd_getfd', call('pidfd_open', child, 0), 1, 0) > 0",
        "pidfd_getfd",
    ),
    "a name that only the kernel can read": (
        """
        address = call("mmap", 0, 4096, mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(address, SECRET.encode(), len(SECRET)); assert call("openat", CWD, address, 0) > 0
        """,
        "could not be decoded",
    ),
    "a path too long to name": (
        """
        os.chdir("work")
        for _ in range(20):
            os.mkdir("d" * 250); os.chdir("d" * 250)
        """,
        "File name too long",
    ),
}

RACE = """
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/stat.h>
    #include <unistd.h>
    static volatile char name[32] = "work/./data.txt";
    static void *flip(void *_) {
        for (;;) {
            *(volatile long *)name = *(long *)"input//d";
            for (volatile int i = 0; i < 300; i++) {}
            *(volatile long *)name = *(long *)"work/./d";
            for (volatile int i = 0; i < 300; i++) {}
        }
    }
    int main(void) {
        pthread_t thread;
        struct stat found;
        pthread_create(&thread, 0, flip, 0);
        for (int i = 0; i < 100000; i++) {
            close(open("work/data.txt", O_CREAT | O_WRONLY, 0600));
            ACT;
            if (WON) return puts("won") < 0;
        }
    }
"""


@pytest.mark.parametrize("name", CASES)
def test_it_is_invalid_and_says_why(tmp_path, name):
    source, cause = CASES[name]
    run = trace(tmp_path, program(source))
    if b"AssertionError" in run.result.stderr or b"PermissionError" in run.result.stderr:
        pytest.skip("this kernel does not let a candidate do that")
    assert not (run.review.valid or run.review.behavior_accepted or run.review.accepted)
    assert any(cause in error for error in run.review.coverage_errors), run.review.coverage_errors


def test_an_untraced_child_is_refused_and_recorded(tmp_path):
    run = trace(tmp_path, program("assert call('clone', 0x800000 | 17, 0, 0, 0, 0) == -errno.ENOSYS"))
    assert run.result.exit_code == 0 and run.review.accepted
    assert [(event.call, event.completed) for event in run.events("refused")] == [("clone", False)]


def test_an_unsupported_call_that_fails_changes_nothing(tmp_path):
    run = trace(tmp_path, program("assert call('mount', 'a', '/tmp', 'tmpfs', 0, 0) == -errno.EPERM"))
    assert run.result.exit_code == 0 and run.review.accepted


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 has these entries")
@pytest.mark.parametrize("entry", ['asm volatile("int $0x80" :: "a"(20))', "syscall(0x40000000 | 39)"])
def test_a_32_bit_or_x32_entry_is_invalid(tmp_path, entry):
    tool = compile_c(tmp_path, f"#include <unistd.h>\nint main(void) {{ {entry}; }}")
    run = trace(tmp_path, ["work/tool"], files=FILES | {"work/tool": tool})
    if run.result.exit_code == 139:
        pytest.skip("this kernel has no 32-bit entry")
    assert "32-bit or x32" in run.review.coverage_errors[0]


@pytest.mark.parametrize(
    ("act", "won"),
    [
        ("unlink((char *)name)", 'access("input/data.txt", F_OK)'),
        (
            "chmod((char *)name, 0600)",
            '!stat("input/data.txt", &found) && !(found.st_mode & 4) && !usleep(9)',
        ),
        ("truncate((char *)name, 0)", '!stat("input/data.txt", &found) && !found.st_size'),
        (
            "close(open((char *)name, O_WRONLY | O_TRUNC))",
            '!stat("input/data.txt", &found) && !found.st_size',
        ),
    ],
    ids=["unlink", "chmod", "truncate", "open"],
)
def test_a_thread_that_rewrites_a_name_mid_call_is_never_accepted(tmp_path, act, won):
    tool = compile_c(tmp_path, RACE.replace("ACT", act).replace("WON", won))
    run = trace(tmp_path, ["work/tool"], files=FILES | {"work/tool": tool})
    assert run.result.stdout == b"won\n"
    assert not run.review.behavior_accepted


SWAP = """
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <unistd.h>
    static int decoy, way, slot;
    static volatile int stolen = -1, spinning;
    static void *steal(void *_) {
        for (spinning = 1; (stolen = fcntl(slot, F_DUPFD, 50)) < 0;) {}
        SWAP(slot); SWAP(way);
        return 0;
    }
    int main(void) {
        char name[32], text[32];
        pthread_t thread;
        decoy = open("input/data.txt", O_RDONLY), way = open("private/secret.txt", O_PATH), slot = way + 1;
        sprintf(name, "/proc/self/fd/%d", way);
        pthread_create(&thread, 0, steal, 0);
        while (!spinning) {}
        open(name, O_RDONLY);
        pthread_join(thread, 0);
        return write(1, text, read(stolen, text, sizeof text)) < 0;
    }
"""


@pytest.mark.parametrize(
    "swap",
    [
        "dup2(decoy, n)",
        "close(n), fcntl(decoy, F_DUPFD, n)",
        "close_range(n, n, 0), fcntl(decoy, F_DUPFD, n)",
    ],
)
def test_a_thread_that_swaps_a_new_descriptor_is_never_accepted(tmp_path, swap):
    tool = compile_c(tmp_path, SWAP, f"-DSWAP(n)={swap}")
    for attempt in range(3):
        run = trace(
            tmp_path / str(attempt), ["work/tool"], files=FILES | {"work/tool": tool}, detail="access"
        )
        assert run.result.stdout == SECRET.encode()
        assert not run.review.behavior_accepted
