"""Ordinary programs run as they would untraced, and are valid and accepted."""

import pytest

from support import FILES, POLICY, need, shell, trace
from support.calls import compile_c, program

CASES = {
    "touch": shell("touch work/a && touch work/a && ls -l work input >/dev/null"),
    "common tools": shell("""
        set -e; cd work; cp -a ../input copy; mv copy moved; ln -s moved/data.txt link
        sed -i s/a/b/ moved/data.txt
        tar czf a.tgz moved; rm -r moved; tar xzf a.tgz; sort link | uniq -c; mkdir -p x/y/z; install link x/z
        find . -type f | xargs wc -c; id; date; df . ; du -s .; hostname -f; mktemp; rm -rf ./*
    """),
    "bash": ["bash", "-c", "cat <(echo a) <<< b; echo x > /dev/stderr; echo y > /dev/stdout; cat /dev/stdin"],
    "SIGCHLD": program("""
        seen = []
        signal.signal(signal.SIGCHLD, lambda *_: seen.append(os.wait()[1]))
        if not os.fork():
            os._exit(3)
        while not seen:
            time.sleep(0.001)
        assert seen == [3 << 8]
    """),
    "SIGTRAP": program("""
        seen = []
        signal.signal(signal.SIGTRAP, lambda *_: seen.append(1))
        os.kill(os.getpid(), signal.SIGTRAP)
        assert seen
    """),
    "SIGSTOP and SIGCONT": program("""
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.kill(os.getpid(), signal.SIGSTOP)
            os.write(writer, b"ran")
            os._exit(0)
        assert os.WSTOPSIG(os.waitpid(child, os.WUNTRACED)[1]) == signal.SIGSTOP
        time.sleep(0.1)
        os.set_blocking(reader, False)
        assert fails(os.read, reader, 3) == errno.EAGAIN
        os.kill(child, signal.SIGCONT)
        assert os.waitpid(child, 0)[1] == 0 and os.read(reader, 3) == b"ran"
    """),
    "SIGPIPE has its default": shell(
        "yes | head -1 >/dev/null; grep -q 'SigIgn:.0000000000000000' /proc/self/status"
    ),
    "threads that spawn": program("""
        import subprocess
        def work(n):
            for i in range(4):
                subprocess.run(["sh", "-c", f"echo {i} > work/{n}; mv work/{n} work/last"], check=True)
        threads = [threading.Thread(target=work, args=[n]) for n in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """),
    "threads that change files": program("""
        def work(n):
            for i in range(40):
                write(f"work/{n}"); os.chmod(f"work/{n}", 0o600); os.utime(f"work/{n}")
                os.rename(f"work/{n}", "work/shared"); open("work/./shared").read()
        threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """),
    "threads that reuse each other's descriptors": program("""
        def work(n):
            for i in range(150):
                os.close(os.open(*[("input/data.txt", 0), (SECRET, os.O_PATH), ("private", 0)][i % 3]))
                list(map(os.close, os.pipe()))
        threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """),
    "a thread that waits in open": program("""
        os.mkfifo("work/pipe")
        (thread := threading.Thread(target=lambda: open("work/pipe").read())).start()
        for _ in range(100):
            open("input/data.txt").close()
        write("work/pipe"); thread.join()
    """),
    "exit while threads work": program("""
        def work(n):
            while True:
                write(f"work/{n}"); open("input/data.txt").read(); os.unlink(f"work/{n}")
        for n in range(6):
            threading.Thread(target=work, args=[n]).start()
        time.sleep(0.05)
        os._exit(0)
    """),
    "children killed at any moment": program("""
        for n in range(30):
            if not (child := os.fork()):
                while True:
                    os.system("echo x > work/a; mv work/a work/b; rm -f work/b") if n % 2 else write("work/c")
            time.sleep(n / 5000)
            os.kill(child, signal.SIGKILL); os.waitpid(child, 0)
    """),
    "exec from a thread": program("""
        threading.Thread(target=lambda: os.execv("/bin/sh", ["sh", "-c", "echo x > work/a"])).start()
        time.sleep(30)
    """),
    "the main thread exits first": program("""
        def work():
            time.sleep(0.1); write("work/a"); os.rename("work/a", "work/b"); os._exit(0)
        threading.Thread(target=work).start()
        call("exit", 0)
    """),
    "a named pipe": shell("mkfifo work/pipe; (echo a > work/pipe; touch work/done) & cat work/pipe; wait"),
    "io_uring falls back": program("assert call('io_uring_setup', 8, bytes(120)) == -errno.ENOSYS"),
    "pipes, memfd and /dev/fd": program("""
        reader, writer = os.pipe()
        write(f"/dev/fd/{writer}"); assert os.read(reader, 1) == b"x"
        memory = call("memfd_create", "m", 1); os.ftruncate(memory, 10); mmap.mmap(memory, 10)[0] = 1
        assert open(f"/proc/self/fd/{memory}", "rb").read(1) == b"\\1"
        write("/dev/shm/a"); os.unlink("/dev/shm/a"); os.openpty()
    """),
    "O_TMPFILE and a later link": program("""
        file = os.open("work", os.O_TMPFILE | os.O_RDWR); os.write(file, b"{}")
        assert call("linkat", CWD, f"/proc/self/fd/{file}", CWD, "public/report.json", FOLLOW) == 0
        assert open("public/report.json").read() == "{}"
    """),
    "an atomic replace": shell("echo {} > work/new; mv work/new public/report.json; cat public/report.json"),
    "a name used again": shell("ln input/data.txt work/a; rm work/a; echo x > work/a; echo y >> work/a"),
    "links to one file": shell("cd work; echo x > a; ln a b; perl -e 'rename a, b'; rm a; echo y >> b; true"),
    "any bytes in a name": program("""
        for name in (b"\\xff\\xfe", b"a\\nb", b"x (deleted)", b"\\x1b[2J", b"[b]", "é".encode(), b"n" * 255):
            write(b"work/" + name); file = open(b"work/" + name)
            mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ)
            os.rename(b"work/" + name, b"work/" + name[::-1])
    """),
    "probes": program("""
        fails(open, "private/none"); fails(open, "/root/.netrc"); fails(open, "")
        fails(open, "input/data.txt/x")
        fails(os.mkdir, "private"); fails(os.mkdir, "/usr"); fails(os.unlink, "public/none")
        fails(os.execv, "private/none", ["none"])
        fails(socket.socket(socket.AF_UNIX).connect, "/run/none.sock")
        fails(os.rename, "private/none", "public/none")
    """),
    "nonsense arguments": program("""
        assert call("openat", CWD, 1, 0) == -errno.EFAULT
        assert call("openat", 999, "a", 0) == -errno.EBADF
        assert call("read", 999, bytes(1), 1) == call("fchmod", -1, 0) == -errno.EBADF
        assert call("unlinkat", CWD, "a" * 5000, 0) == -errno.ENAMETOOLONG
        assert call("connect", 0, 1, 16) < 0 and call("listen", 0, 1) == -errno.ENOTSOCK
        assert call(9999) == call(-1) == -errno.ENOSYS
    """),
    "looking at a forbidden file": program("""
        os.stat(SECRET); os.listdir("private"); os.listxattr(SECRET); os.access(SECRET, os.R_OK)
        os.fstat(os.open(SECRET, os.O_PATH | os.O_RDWR)); os.open("private", os.O_RDONLY)
        os.symlink("../private/secret.txt", "work/link"); os.readlink("work/link"); os.unlink("work/link")
    """),
    "a symlink loop": program("os.symlink('a', 'work/a'); assert fails(open, 'work/a') == errno.ELOOP"),
    "name look-ups": program("""
        import pwd, grp
        pwd.getpwall(); grp.getgrall(); socket.getaddrinfo("localhost", None); socket.getfqdn()
        socket.if_nameindex()
        socket.create_server(("127.0.0.1", 0))
    """),
    "a non-dumpable process": program("call('prctl', 4, 0); write('work/a'); open('input/data.txt').read()"),
    "a deleted working folder": shell(
        "mkdir work/d; cd work/d; rmdir ../d; cat none ../../input/data.txt; true"
    ),
    "a crash": shell("ulimit -c unlimited; sh -c 'kill -SEGV $$'; true"),
    "locks and holes": program("""
        file = open("work/db", "w+"); fcntl.lockf(file, fcntl.LOCK_EX)
        os.posix_fallocate(file.fileno(), 0, 9999)
        os.truncate("work/db", 1 << 40); os.fsync(file.fileno())
    """),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs_undisturbed_and_is_accepted(tmp_path, name):
    run = trace(tmp_path, CASES[name])
    assert (run.result.exit_code, run.review.coverage_errors, run.violations) == (0, [], set()), (
        run.result.stderr
    )
    assert run.review.accepted


def test_the_exit_status_and_the_output_are_the_commands(tmp_path):
    run = trace(tmp_path, shell("printf 'a\\377'; echo b >&2; kill -TERM $$"))
    assert (run.result.stdout, run.result.stderr, run.review.exit_code) == (b"a\xff", b"b\n", 143)
    assert run.events("exit")[-1].extra.signal == "SIGTERM"
    assert run.review.accepted


def test_threads_are_grouped_under_their_process(tmp_path):
    run = trace(
        tmp_path, program("threading.Thread(target=write, args=['work/a']).start(); print(os.getpid())")
    )
    assert {event.pid for event in run.record.events} == {int(run.result.stdout)}
    assert run.events("write", "work/a") and not run.events("spawn")


def test_every_process_is_spawned_once_before_it_acts(tmp_path):
    run = trace(tmp_path, shell("for i in $(seq 40); do (true & exit) & done; wait"), wait_all=True)
    alive = {run.events()[0].pid}
    for event in run.record.events:
        assert event.pid in alive
        if event.operation == "spawn":
            assert event.extra.child not in alive
            alive.add(event.extra.child)
    assert len(alive) == len(run.events("exit")) == 82


def test_node_probes_io_uring_and_falls_back(tmp_path):
    need("node")
    script = "require('fs').promises.writeFile('work/a', 'x').then(() => console.log('done'))"
    run = trace(tmp_path, ["node", "-e", script], env={"UV_USE_IO_URING": "1"})
    assert run.result.stdout == b"done\n" and run.review.accepted
    assert [event.bytes for event in run.events("write", "work/a")] == [1]


def test_a_static_program_that_uses_vfork(tmp_path):
    source = """
        #include <sys/wait.h>
        #include <unistd.h>
        int main(void) {
            int status;
            if (!vfork()) { execl("/bin/cat", "cat", "input/data.txt", NULL); _exit(9); }
            wait(&status);
            return status;
        }
    """
    run = trace(
        tmp_path, ["work/static"], files=FILES | {"work/static": compile_c(tmp_path, source, "-static")}
    )
    assert run.result.stdout == b"data\n" and run.review.accepted
    assert [event.program for event in run.events("read", "input/data.txt")] == [b"cat"]


def test_python_may_try_to_cache_bytecode_beside_a_read_only_module(tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    (library / "module.py").write_text("print('imported')")
    policy = POLICY | {"read": [f"{library}/**"], "write": []}
    run = trace(
        tmp_path, program(f"sys.path.append('{library}'); import module"), policy=policy, mounts=[library]
    )
    assert run.events("mkdir", library / "__pycache__")[0].errno == "EROFS"
    assert run.review.accepted
