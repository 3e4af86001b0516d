"""A process gets further stops only when it needs them, and nothing is missed on the way."""

import os

import pytest

from support import FILES, SECRET, trace
from support.calls import compile_c, program

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="elsewhere there is one stage")

COUNT = """
def filters(): return int(open("/proc/self/status").read().split("Seccomp_filters:")[1].split()[0])
"""


def moved(run, operation, path):
    return sum(event.bytes for event in run.events(operation) if event.path == b"/workspace/" + path)


def test_each_stage_adds_one_filter_and_only_once(tmp_path):
    source = """
    counts = [filters()]
    for act in (
        lambda: open("/etc/passwd").read(),
        lambda: open("input/data.txt").read(),
        lambda: open("input/data.txt").read(),
        lambda: open("work/new", "w").write("x"),
        lambda: threading.Thread().start(),
        lambda: threading.Thread().start(),
    ):
        act(); counts.append(filters())
    print(*(count - counts[0] for count in counts[1:]))
    """
    run = trace(tmp_path, program("import threading" + COUNT + "if True:" + source), files=FILES)
    assert run.result.stdout == b"0 1 1 2 3 3\n" and run.review.accepted


def test_a_descriptor_that_arrives_over_a_socket_has_its_bytes_recorded(tmp_path):
    source = """
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        socket.send_fds(theirs, [b"x"], [os.open("work/passed", os.O_CREAT | os.O_RDWR)]); os._exit(0)
    os.wait()
    (file,) = socket.recv_fds(ours, 1, 1)[1]
    os.write(file, b"four"); os.pread(file, 3, 0)
    """
    run = trace(tmp_path, program(source), files=FILES)
    assert (moved(run, "write", b"work/passed"), moved(run, "read", b"work/passed")) == (4, 3)


def test_children_keep_the_stage_of_the_moment_that_they_were_made(tmp_path):
    script = "(sleep 0.1; wc -c <input/data.txt) & exec 3<input/data.txt; wc -c <&3 >work/n; wait"
    run = trace(tmp_path, ["sh", "-c", script.replace("wc -c", "dd status=none")], files=FILES)
    size = len(FILES["input/data.txt"])
    assert (moved(run, "read", b"input/data.txt"), moved(run, "write", b"work/n")) == (2 * size, size)


STORM = """
    #include <fcntl.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/time.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void tick(int _) { getppid(); }
    int main(void) {
        int bad = 0, status;
        for (int i = 0; i < 60; i++) {
            if (!fork()) {
                char text[4];
                signal(SIGALRM, tick);
                setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 20 + 10 * i}}, 0);
                int in = open("input/data.txt", O_RDONLY), count = read(in, text, 2);
                _exit(write(open("work/out", O_WRONLY | O_CREAT | O_APPEND, 0600), text, count) != 2);
            }
            wait(&status), bad |= status;
        }
        return bad != 0;
    }
"""


def test_signals_during_the_change_of_stage_disturb_nothing(tmp_path):
    run = trace(tmp_path, ["work/tool"], files=FILES | {"work/tool": compile_c(tmp_path, STORM)})
    assert run.result.exit_code == 0 and run.review.accepted
    assert moved(run, "read", b"input/data.txt") == moved(run, "write", b"work/out") == 120


KILLED = """
    #include <fcntl.h>
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static char name[32];
    static int way, slot;
    static void *steal(void *_) {
        char text[32];
        int count;
        while ((count = read(slot, text, sizeof text)) < 0) {}
        write(1, text, count);
        kill(getpid(), SIGKILL);
        return 0;
    }
    int main(void) {
        for (int i = 0; i < 5; i++, wait(0)) {
            if (fork()) continue;
            pthread_t thread;
            way = open("private/secret.txt", O_PATH), slot = way + 1;
            sprintf(name, "/proc/self/fd/%d", way);
            pthread_create(&thread, 0, steal, 0);
            open(name, O_RDONLY);
            pause();
        }
    }
"""


def test_an_open_is_seen_through_when_another_thread_kills_the_process(tmp_path):
    tool = compile_c(tmp_path, KILLED)
    run = trace(tmp_path, ["work/tool"], files=FILES | {"work/tool": tool}, detail="access")
    assert run.result.stdout == 5 * SECRET.encode() and run.review.valid
    opens = [event for event in run.events("open_read") if event.path.endswith(b"secret.txt")]
    assert [event.completed for event in opens] == 5 * [True]


BUSY = """
    #include <fcntl.h>
    #include <pthread.h>
    #include <signal.h>
    #include <sys/stat.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void *work(void *_) {
        for (int file, text;; close(file)) {
            read(file = open("input/data.txt", O_RDONLY), &text, 4);
            open("private/missing", O_RDONLY), mkdir("private", 0700);
        }
    }
    int main(void) {
        for (int i = 0; i < 150; i++) {
            pthread_t thread;
            int child = fork();
            if (!child && i % 2) pthread_create(&thread, 0, work, 0);
            if (!child) work(0);
            usleep(20 * i), kill(child, SIGKILL), wait(0);
        }
    }
"""


def test_processes_that_are_killed_at_any_moment_leave_valid_evidence_and_their_probes_stay_probes(tmp_path):
    run = trace(tmp_path, ["work/tool"], files=FILES | {"work/tool": compile_c(tmp_path, BUSY)})
    assert run.review.coverage_errors == [] and run.review.accepted


REPLACED = """
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <unistd.h>
    static void *work(void *_) { for (;;) open("work/missing", O_RDONLY); }
    static void *replace(void *rest) { execl("work/tool", "tool", rest, NULL); abort(); }
    int main(int _, char **argv) {
        pthread_t thread;
        if (!*argv[1]) return 0;
        pthread_create(&thread, 0, work, 0), pthread_create(&thread, 0, replace, argv[1] + 1);
        work(0);
    }
"""


def test_an_exec_from_a_thread_while_others_open_files_is_valid(tmp_path):
    files = FILES | {"work/tool": compile_c(tmp_path, REPLACED, "-static")}
    run = trace(tmp_path, ["work/tool", 150 * "x"], files=files)
    assert run.review.coverage_errors == [] and run.review.accepted and len(run.events("execute")) == 151
