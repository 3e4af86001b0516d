"""Each fast path saves stops, records what the plain path records, and is off where it could be wrong."""

import mmap
import os
import random
import resource
import shutil
import subprocess

import pytest

from support import FILES, ORDINARY_USER, SECRET, TRACEWAKE, need, trace, tracewake, write_files
from support.calls import compile_c, program
from support.comparing import ANYTHING, comparable
from tracewake.records import open_record
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._fs.fixed_paths import FixedPaths
from tracewake.tracer._kernel import procfs
from tracewake.tracer._kernel.switches import ALWAYS_SHARE, SWITCH
from tracewake.tracer._state.files import ResolvedFile

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="elsewhere there is one stage")
needs_map_queries = pytest.mark.skipif(not procfs.can_query_maps(), reason="it needs Linux 6.11")
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")


@pytest.fixture(autouse=True)
def always_sharing(monkeypatch):
    """Otherwise these tests would seldom meet a pinned task on a machine where pinning does not pay."""
    monkeypatch.setenv(SWITCH, ALWAYS_SHARE)


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """Returns a function that runs a command with the fast paths, and again without them."""

    def run(command, **options):
        fast = trace(tmp_path / "fast", command, **options)
        monkeypatch.setenv(SWITCH, "0")
        return fast, trace(tmp_path / "plain", command, **options)

    return run


SYSTEM_NAMES = ["/etc/passwd", "/usr/bin/env", "/bin/sh", "/usr/lib", "/usr/missing", "/etc/passwd/x"]
OWN_NAMES = ["a", "b", "c", "/usr/../workspace/a", "/usr/../workspace/b", "/workspace/c"]
FLAGS = [0, 0, 0, os.O_CLOEXEC, os.O_NOFOLLOW, os.O_DIRECTORY, os.O_PATH, os.O_RDWR]
MAPPINGS = [
    *[(4096, mmap.PROT_READ, mmap.MAP_PRIVATE, 0)] * 3,
    (4096, mmap.PROT_READ, mmap.MAP_SHARED, 0),
    (4096, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, 0),
    (0, mmap.PROT_READ, mmap.MAP_PRIVATE, 0),
    (4096, mmap.PROT_READ, mmap.MAP_PRIVATE, 1),
    (1 << 60, mmap.PROT_READ, mmap.MAP_PRIVATE, 0),
]
INTERPRETER = """
def act(action, name, other, flags, mapping):
    if action in ("open", "map", "read"):
        if (file := call("openat", CWD, name, flags)) < 0:
            return file
        length, protection, sharing, offset = mapping
        result = min(call("mmap", 0, length, protection, sharing, file, offset), 0) if action == "map" else 0
        result = call("read", file, ctypes.create_string_buffer(9), 9) if action == "read" else result
        return os.close(file) or result
    if action == "create":
        return min(call("openat", CWD, other, os.O_CREAT | os.O_WRONLY | os.O_CLOEXEC, 0o600), 0)
    return call(action, other) if action == "unlink" else call(action, name, other)
first = int(sys.argv[1]) if sys.argv[1:] else 0
for number, (where, *step) in list(enumerate(STEPS))[first:]:
    def attempt(): os.write(1, b"%d " % act(*step))
    if where == "exec":
        os.execv(sys.executable, [*sys.orig_argv[:5], str(number + 1)])
    elif where == "thread":
        thread = threading.Thread(target=attempt); thread.start(); thread.join()
        while os.stat("/proc/self/task").st_nlink > 3: pass
    elif where == "here":
        attempt()
    elif os.fork():
        os.wait()
    else:
        attempt(); os._exit(0)
"""


def random_program(seed):
    chance = random.Random(seed)
    actions = ["open"] * 6 + ["map"] * 5 + "read read create symlink symlink link rename unlink".split()
    steps = []
    for number in range(900):
        # After a thread, a process takes the plain path until its next exec.
        places = ["here"] * 30 + ["fork"] + ["thread"] * 4 * (number % 300 > 240)
        where = "exec" if number % 300 == 299 else chance.choice(places)
        # The first opens are of system files alone, while the process still has only its first filter.
        is_early = number < 100
        action = chance.choice(actions[:11] if is_early else actions)
        name = chance.choice(SYSTEM_NAMES if is_early else SYSTEM_NAMES + OWN_NAMES)
        steps.append(
            (where, action, name, chance.choice("abc"), chance.choice(FLAGS), chance.choice(MAPPINGS))
        )
    return program(f"STEPS = {steps}\n{INTERPRETER}")


@pytest.mark.parametrize(
    ("seed", "options"),
    [(0, {}), (1, {}), (2, {"enforce": True}), (3, {"detail": "access"}), (4, {"detail": "access"})],
)
def test_a_random_program_gives_the_same_events_both_ways(both_ways, seed, options):
    fast, plain = both_ways(random_program(seed), policy=ANYTHING, files={"a": "text"}, **options)

    def adds_nothing(event):
        is_system_mapping = event.call == "mmap" and not event.path.startswith(b"/workspace/")
        return options.get("detail") == "access" and is_system_mapping and event.operation == "map_read"

    assert fast.result.stderr == b"" and len(fast.result.stdout.split()) == 897
    assert fast.result.stdout == plain.result.stdout
    assert comparable(fast.record, adds_nothing) == comparable(plain.record, adds_nothing)
    assert fast.review.valid and fast.violations == plain.violations


def test_a_random_program_gives_the_same_events_both_ways_in_place(ordinary, monkeypatch):
    user, folder = ordinary
    workspace, outputs, events = folder / "w", [], []
    command = [word.replace("/workspace", str(workspace)) for word in random_program(5)]
    for switch in "10":
        shutil.rmtree(workspace, ignore_errors=True)
        for path in (write_files(workspace, {"a": "text"}), workspace / "a"):
            os.chown(path, user or -1, -1)
        options = ["--isolation", "host", "--workspace", workspace, "--out", folder / switch]
        done = tracewake(
            "run", "--json", *options, "--", *command, user=user, env=os.environ | {SWITCH: switch}
        )
        outputs.append(done.stderr)
        events.append(comparable(open_record(folder / switch)))
    assert outputs[0] == outputs[1] and len(outputs[0].split()) == 897
    assert events[0] == events[1]


STOP_COUNTER = """
import resource
def stops(act):
    act()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(200): act()
    print(round((resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before) / 200), end=" ")
"""
COUNT_STOPS = f"""{STOP_COUNTER}
files = [os.open(name, os.O_RDONLY) for name in ("/etc/passwd", "/etc/group")]
place = call("mmap", 0, 4096, 0, 0x22, -1, 0)
stops(lambda: os.close(os.open("/etc/passwd", os.O_RDONLY)))
stops(lambda: call("openat", CWD, "/usr/missing", 0))
stops(lambda: call("mmap", 0, 4096, 1, mmap.MAP_PRIVATE, files.reverse() or files[0], 0))
stops(lambda: call("mmap", place, 4096, 1, 0x812, files[0], 0))
"""


@needs_map_queries
@pytest.mark.parametrize(("detail", "expected"), [("io", b"1 1 1 0 "), ("access", b"1 1 0 0 ")])
def test_the_fast_paths_save_stops(both_ways, detail, expected):
    fast, plain = both_ways(program(COUNT_STOPS), detail=detail)
    assert (fast.result.stdout, plain.result.stdout) == (expected, b"2 2 2 1 ")


@needs_map_queries
def test_in_place_only_files_that_the_user_cannot_change_save_a_stop(ordinary):
    user, folder = ordinary
    names = ["/etc/passwd", "/usr/missing", f"{folder}/missing"]
    source = f"{STOP_COUNTER}for name in {names}: stops(lambda: call('openat', CWD, name, 0))"
    command = ["run", "--json", "--isolation", "host", "--workspace", folder, "--", *program(source)]
    assert tracewake(*command, user=user).stderr == "1 1 2 \n"
    if user:
        assert tracewake(*command).stderr == "2 2 2 \n"


@pytest.mark.parametrize("limit", [63, 64])
def test_many_processes_leave_the_observer_enough_descriptors_under_a_low_limit(ordinary, limit):
    user, folder = ordinary
    script = "for i in $(seq 40); do sleep 1 & done; sleep 0.5; echo 1 > a; cat a > b; cat b > a; wait"
    command = ["run", "--json", "--isolation", "host", "--workspace", folder, "--", "sh", "-c", script]
    done = tracewake(
        *command, user=user, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    )
    assert done.returncode == 0, done.stdout


def test_in_place_a_toolchain_that_the_user_can_write_is_not_fixed(tmp_path, monkeypatch):
    os.chmod(write_files(tmp_path / "open", {"tool": ""}), 0o777)
    monkeypatch.setattr(os, "geteuid", lambda: ORDINARY_USER)
    monkeypatch.setattr(procfs, "own_capabilities", lambda: 0)
    paths = FixedPaths(lambda path: True, is_host=True)
    assert paths.has_fixed_content(b"/etc/passwd")
    assert not paths.has_fixed_content(os.fsencode(tmp_path / "open/tool"))
    link = ((os.fsencode(tmp_path / "open/link"), b"/etc/passwd"),)
    assert paths.has_fixed_way(ResolvedFile(b"/etc/passwd", None, b"", b"/etc/passwd"))
    assert not paths.has_fixed_way(ResolvedFile(b"/etc/passwd", None, b"", b"/usr/x", link))


def test_a_writable_system_has_every_stop(tmp_path):
    assert trace(tmp_path, program(COUNT_STOPS), detail="access", as_root=True).result.stdout == b"2 2 2 1 "


FAILURES = {
    "no free descriptor": """
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
        while call("dup", 0) > 0: pass
        print(call("openat", CWD, "/etc/passwd", 0), call("openat", CWD, "/usr/missing", 0))
    """,
    "no address space": """
        resource.setrlimit(resource.RLIMIT_AS, (1 << 28, 1 << 28))
        print(call("mmap", 0, 1 << 29, 1, mmap.MAP_PRIVATE, os.open("/etc/group", os.O_RDONLY), 0))
    """,
    "no memory to lock": """
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (1 << 16, 1 << 16))
        file, MCL_FUTURE = os.open("/etc/group", os.O_RDONLY), 2
        call("mlockall", MCL_FUTURE)
        result = call("mmap", 0, 1 << 24, 1, mmap.MAP_PRIVATE, file, 0)
        call("munlockall")
        print(result)
    """,
    "Landlock": """
        rules = call("landlock_create_ruleset", struct.pack("Q", 4), 8, 0)
        call("landlock_restrict_self", rules, 0)
        print(rules if rules < 0 else call("openat", CWD, "/etc/passwd", 0))
    """,
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_call_that_worked_before_and_fails_now_is_recorded_as_failed(both_ways, cause):
    source = """
        import resource
        for _ in range(3): call("openat", CWD, "/etc/passwd", 0), call("openat", CWD, "/usr/missing", 0)
    """
    fast, plain = both_ways(program(source + FAILURES[cause]))
    assert fast.result.stdout.startswith(b"-") and fast.result.stdout == plain.result.stdout
    assert comparable(fast.record) == comparable(plain.record)


SWAPPED_NAME = """
    #include <fcntl.h>
    #include <sched.h>
    #include <signal.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/shm.h>
    #include <unistd.h>
    static const char names[2][24] = {"/etc/passwd", "private/secret.txt"};
    static char *name, stack[1 << 16];
    static int file = -1, child;
    static off_t offset;
    static int swap(void *_) {
        for (int turn = 0;; turn ^= 1) {
            if (file < 0) memcpy(name, names[turn], 24);
            else pwrite(file, names[turn], 24, offset);
        }
    }
    int main(int _, char **argv) {
        int got = 0;
        char text[8], on_stack[24] = "/etc/passwd";
        name = on_stack;
        for (int i = 0; i < 3; i++) close(open(names[0], O_RDONLY));
        switch (*argv[1]) {
        case 's': name = mmap(0, 4096, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0); break;
        case 'S': name = shmat(shmget(IPC_PRIVATE, 4096, 0600), 0, 0); break;
        case 'p': ftruncate(file = memfd_create("", 0), 4096);
            name = mmap(0, 4096, 1, MAP_PRIVATE, file, 0); break;
        case '/': file = open("/proc/self/mem", O_RDWR), offset = (off_t)name; break;
        case 'C': child = clone(swap, stack + sizeof stack, CLONE_VM | SIGCHLD, 0); break;
        case 'v': if (!vfork()) child = clone(swap, stack + sizeof stack, CLONE_VM | SIGCHLD, 0), _exit(0);
        }
        if (!child && !(child = fork())) swap(0);
        while (!*(volatile char *)name) usleep(100);
        for (int i = 0; i < 1500 || got < 100; i++) {
            int opened = open(name, O_RDONLY);
            got += read(opened, text, 7) == 7 && !memcmp(text, "made-up", 7), close(opened);
        }
        kill(child, SIGKILL), printf("%d", got);
    }
"""
SWAPS = [
    "shared mapping",
    "System V",
    "private mapping",
    "/proc/self/mem",
    "CLONE_VM",
    "vfork, then CLONE_VM",
]


@pytest.fixture(scope="module")
def swapping_files(tmp_path_factory):
    return FILES | {"work/tool": compile_c(tmp_path_factory.mktemp("tool"), SWAPPED_NAME, "-w")}


@needs_two_cpus
@pytest.mark.parametrize("way", SWAPS)
def test_a_name_that_another_process_can_swap_never_hides_an_open(tmp_path, swapping_files, way):
    assert SECRET.startswith("made-up")
    run = trace(tmp_path, ["work/tool", way], files=swapping_files, detail="access")
    opens = [event for event in run.events("open_read", "private/secret.txt") if event.completed]
    assert int(run.result.stdout) == len(opens) >= 100 and run.review.valid


def test_a_change_that_the_host_makes_to_a_toolchain_during_the_run_is_seen(tmp_path):
    tools = write_files(tmp_path / "tools", {"one": "", "two": ""})
    (tools / "link").symlink_to("one")
    options = RunOptions(workspace=write_files(tmp_path / "w", {}), out=tmp_path / "r", toolchains=[tools])
    with Run(options) as run:
        run.exec(["cat", *2 * [tools / "link", tools / "new"]])
        (tools / "link").unlink()
        (tools / "link").symlink_to("two")
        (tools / "new").touch()
        run.exec(["cat", tools / "link", tools / "new"])
    opens = [event for event in open_record(run.path).events if b"/tools/" in (event.path or b"")]
    seen = [(os.path.basename(event.path), event.errno) for event in opens]
    assert seen == [*2 * [(b"one", None), (b"new", "ENOENT")], (b"two", None), (b"new", None)]


def test_a_mapping_of_a_passed_descriptor_is_seen_at_access(tmp_path):
    source = """
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        socket.send_fds(theirs, [b"x"], [os.open("input/data.txt", os.O_RDONLY)]); os._exit(0)
    call("mmap", 0, 4, 1, mmap.MAP_PRIVATE, socket.recv_fds(ours, 1, 1)[1][0], 0)
    """
    assert len(trace(tmp_path, program(source), detail="access").events("map_read", "input/data.txt")) == 1


BURST = """
def burst():
    for _ in range(30): call("openat", CWD, "/usr/missing", 0)
def listed(text): return text.partition("Cpus_allowed_list:")[2].split()[0]
"""


@needs_two_cpus
def test_a_program_never_finds_its_affinity_changed(tmp_path):
    source = """
    import subprocess
    own, seen = os.sched_getaffinity(0), []
    def look(): seen.append(os.sched_getaffinity(0))
    for _ in range(5):
        burst(); look()
        burst(); seen.append(os.sched_getaffinity(os.getpid()))
        burst(); assert int(subprocess.check_output("nproc")) == len(own)
        burst(); thread = threading.Thread(target=look); thread.start(); thread.join()
        burst()
        if not os.fork(): os._exit(os.sched_getaffinity(0) != own)
        assert os.wait()[1] == 0
    assert seen == 15 * [own], seen
    for cpu in own:
        burst(); os.sched_setaffinity(0, {cpu}); burst(); time.sleep(0.02)
        assert os.sched_getaffinity(0) == {cpu}
    os.sched_setaffinity(0, own)
    burst(); status = os.open("/proc/self/status", os.O_RDONLY)
    assert {burst() or listed(os.pread(status, 9999, 0).decode()) for _ in range(9)} == {listed(OUTSIDE)}
    def replace(): time.sleep(0.05); burst(); os.execv("/usr/bin/nproc", ["nproc"])
    if os.fork(): sys.exit(os.wait()[1])
    threading.Thread(target=replace).start(); call("exit", 0)
    """
    outside = f"OUTSIDE = {procfs.status(os.getpid()).decode()!r}"
    run = trace(tmp_path, program(f"{outside}{BURST}if True:{source}"))
    assert (run.result.stderr, int(run.result.stdout)) == (b"", len(os.sched_getaffinity(0)))


@needs_two_cpus
@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_a_program_that_becomes_another_user_keeps_its_cpus_in_a_container(tmp_path):
    """Root in a container has CAP_SETUID, but not CAP_SYS_NICE."""
    need("setpriv")
    source = f"{BURST}burst(); os.setuid({ORDINARY_USER}); print(len(os.sched_getaffinity(0)))"
    run = [*TRACEWAKE, "run", "--json", "--isolation", "host", "--workspace", write_files(tmp_path / "w", {})]
    command = ["setpriv", "--bounding-set=-sys_nice", *run, "--out", tmp_path / "r", "--", *program(source)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60)
    assert int(done.stderr) == len(os.sched_getaffinity(0))


@needs_two_cpus
def test_a_tracee_is_pinned_only_while_it_stops_often(both_ways):
    source = """
    if not (child := os.fork()):
        signal.signal(signal.SIGUSR1, lambda *_: time.sleep(60))
        while True: burst()
    status, seen = os.open(f"/proc/{child}/status", os.O_RDONLY), set()
    def look(): time.sleep(0.002); return listed(os.pread(status, 9999, 0).decode()).isdigit()
    print(any(look() for _ in range(300)))
    os.kill(child, signal.SIGUSR1)
    time.sleep(0.1)
    print(all(look() for _ in range(300)))
    os.kill(child, signal.SIGKILL)
    """
    fast, plain = both_ways(program(f"{BURST}if True:{source}"))
    assert (fast.result.stdout, plain.result.stdout) == (b"True\nFalse\n", b"False\nFalse\n")


@needs_two_cpus
@pytest.mark.parametrize(
    "request_it",
    [
        'call("sched_setscheduler", 0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, struct.pack("i", 1))',
        'call("sched_setattr", 0, struct.pack("2IQiI24x", 48, os.SCHED_RR, 0, 0, 1), 0)',
    ],
)
def test_no_tracee_is_pinned_once_one_has_asked_for_a_real_time_policy(tmp_path, request_it):
    """The sandbox refuses the request. Granted, it would keep a pinned observer from running."""
    source = f"""
    {request_it}
    if not (child := os.fork()):
        while True: burst()
    status = os.open(f"/proc/{{child}}/status", os.O_RDONLY)
    print(any(time.sleep(0.002) or listed(os.pread(status, 9999, 0).decode()).isdigit() for _ in range(100)))
    os.kill(child, signal.SIGKILL)
    """
    assert trace(tmp_path, program(f"{BURST}if True:{source}")).result.stdout == b"False\n"
