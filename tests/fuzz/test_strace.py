"""The readers of strace logs and of EvalArc folders, against damage and against their limits."""

import gzip
import json
import re
import shutil

import pytest

from support import shell
from support.fuzzing import capped, fuzz, mutate, mutate_value
from support.stracing import amend, evidence, imported, save, store_trace, strace
from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.syscalls.table import ROWS
from tracewake.records._format.model import DetailLevel

START = b'1 execve("/bin/true", ["true"], 0x1) = 0\n'
WORDS = [
    *(
        b'"',
        b"\\",
        b"<",
        b">",
        b"(",
        b")",
        b"[",
        b"{",
        b", ",
        b"...",
        b"\n",
        b"/../",
        b"\\377",
        b"\\x",
        b" = ?",
    ),
    *(
        b" <unfinished ...>\n",
        b"<... clone resumed>",
        b"+++ superseded by execve in pid 1 +++\n",
        b"[pid 7] ",
    ),
    *(b"strace: Process 7 attached\n", b"|CLONE_THREAD|CLONE_FILES", b"/proc/self/fd/3", b"(deleted)"),
]
ARGUMENTS = b"""
    AT_FDCWD AT_FDCWD</w> 0 1 3 3</w/a> 4</w> 3<pipe:[1]> -1 NULL 0x1000 4096 "" "a" "a/b" "/" ".." "/w/a"
    "/dev/stdin" "/proc/self/fd/3" "/proc/1/cwd/" "a"... O_RDONLY O_RDWR|O_CREAT O_WRONLY|O_TMPFILE
    PROT_NONE O_RDONLY|RESOLVE_IN_ROOT MAP_SHARED PROT_WRITE AT_EMPTY_PATH RENAME_EXCHANGE F_DUPFD FICLONE
    [3] ["a"] AF_INET {sa_family=AF_UNIX,sun_path="a"} {sa_family=AF_INET} {st_mode=S_IFLNK}
    flags=CLONE_THREAD|CLONE_FILES
""".split()
RESULTS = b"0|0|0|1|2|3|3</w/a>|3</>|4<pipe:[1]>|0x1000|?|-1 ENOENT (x)|-5|99999999999999999999".split(b"|")
PARTS = [b"", b".", b"..", b"a", b"a", b"b", b"w", b"/dev/fd", b"3"]
SENSIBLE = [
    *(b"%s(PATH, PATH) = 0" % name for name in (b"rename", b"link", b"symlink")),
    *(b"%s(PATH) = 0" % name for name in (b"mkdir", b"rmdir", b"chdir")),
    *(b"renameat2(3, PATH, AT_FDCWD, PATH, RENAME_EXCHANGE) = 0", b"openat(3, PATH, O_RDWR|O_CREAT) = 3"),
    *(b"open(PATH, O_RDONLY) = 3</w/b>", b"readlink(PATH, PATH, 99) = 3", b"fchdir(3) = 0", b"fork() = 2"),
]
"""Each makes sense alone, and together they contradict one another."""
ROUNDS = 80


def outcome(source, **options):
    result = imported(source, **options)
    assert result.review.seal.integrity == "intact"
    shutil.rmtree(result.record.path.parent)
    return "valid" if result.review.valid else "invalid"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs/log"


@pytest.mark.parametrize("flags", ["-f -yy -tt 2>", "-ff"])
def test_damaged_logs(tmp_path, log, flags):
    strace(tmp_path, shell("exec 3> work/a; (cd work; echo a >&3) & wait; exec mv work/a work/b"), flags)
    samples = {path.name: path.read_bytes() for path in tmp_path.glob("log*") if path.is_file()}

    def damage(rng):
        name = rng.choice(sorted(samples))
        text = samples[name] if rng.random() < 0.9 else gzip.compress(samples[name], mtime=0)
        return samples | {name: mutate(rng, text, WORDS)}

    def attempt(files):
        for name, text in files.items():
            log.with_name(name).write_bytes(text)
        return outcome(log)

    outcomes = fuzz(damage, attempt, ROUNDS // 2)
    assert outcomes["valid"] and outcomes["invalid"]


def test_calls_with_any_arguments_in_any_order(log):
    def line(rng):
        if rng.random() < 0.5:
            call = re.sub(
                rb"PATH", lambda _: b'"%s"' % b"/".join(rng.choices(PARTS, k=2)), rng.choice(SENSIBLE)
            )
        else:
            arguments = b", ".join(rng.choices(ARGUMENTS, k=rng.choice((0, 2, 6, 6, 6))))
            call = b"%s(%s) = %s" % (rng.choice(sorted(ROWS)).encode(), arguments, rng.choice(RESULTS))
        return b"%d %s\n" % (rng.choice((1, 1, 1, 2)), call)

    def attempt(text):
        log.write_bytes(text)
        return outcome(log, cwd="/w", detail=DetailLevel.ALL if len(text) % 2 else DetailLevel.IO)

    assert fuzz(lambda rng: START + b"".join(line(rng) for _ in range(200)), attempt, ROUNDS)["invalid"] > 50


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With only the lines of its log that matter, to be quick."""
    root = evidence(tmp_path_factory.mktemp("evidence"), "write(); post()")
    trace = root / "evidence/commands/step-0001.strace.gz"
    lines = gzip.decompress(trace.read_bytes()).splitlines(keepends=True)
    kept = [line for number, line in enumerate(lines) if number < 2 or b"/" not in line or b"public" in line]
    amend(root / "evidence/commands/step-0001.json", **store_trace(trace, b"".join(kept[:2] + kept[-25:])))
    return root


def test_damaged_evidence_folders(tmp_path, folder):
    root = shutil.copytree(folder, tmp_path / "case")
    documents = {
        path: path.read_bytes() for path in sorted([root / "policy.json", *root.glob("evidence/**/*.json")])
    }
    words = [
        "symlink",
        "regular",
        "public",
        "input/orders.json/x",
        "../x",
        "\udcff",
        "a" * 4090,
        "commands",
        "/",
    ]

    def damage(rng):
        path, text = rng.choice(list(documents.items()))
        if rng.random() < 0.2:
            return path, mutate(rng, text)
        return path, json.dumps(mutate_value(rng, json.loads(text), words)).encode()

    def attempt(case):
        case[0].write_bytes(case[1])
        try:
            return outcome(root, policy=None)
        finally:
            case[0].write_bytes(documents[case[0]])

    outcomes = fuzz(damage, attempt, 3 * ROUNDS)
    assert outcomes["refused"] > 50 and outcomes["valid"] + outcomes["invalid"] > 20


def _many_files(log):
    for number in range(1, limits.FILES + 2):
        log.with_name(f"log.{number}").touch()


def _unfinished(number):
    return b'%d write(1, "%s" <unfinished ...>\n' % (number + 2, b"a" * (1 << 20))


def _bomb(text):
    return gzip.compress(START) + gzip.compress(text * ((8 << 20) // len(text))) * 1000


PAST_A_LIMIT = {
    "a line of log is past": lambda log: log.write_bytes(START + b"a" * (limits.LINE_BYTES + 1)),
    "unpacked bytes": lambda log: log.write_bytes(_bomb(b"1 getpid() = 1\n")),
    "nested past": lambda log: log.write_bytes(START + b"1 poll(" + b"[" * (8 << 20)),
    "20,000 files": _many_files,
    "lines that are not": lambda log: log.write_bytes(START + b"noise\n" * (limits.UNREADABLE_LINES + 1)),
    "unfinished calls": lambda log: log.write_bytes(START + b"".join(map(_unfinished, range(65)))),
    "at one time": lambda log: log.write_bytes(
        START
        + b"".join(b"1 %s = %d\n" % (call, n) for call in (b"dup(0)", b"fork()") for n in range(3, 1500))
    ),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_log_past_a_limit_is_refused_and_leaves_nothing(tmp_path, log, limit):
    PAST_A_LIMIT[limit](log)
    assert limit in capped(lambda: imported(log))
    assert not list(tmp_path.glob("*/record"))
    shutil.rmtree(log.parent)


@pytest.mark.parametrize(
    ("constant", "line", "limit"),
    [
        ("NAMES_BYTES", b'1 mkdir("/%d", 0777) = 0\n', "names of files"),
        ("MAPPINGS", b"1 mmap(NULL, 1, PROT_NONE, MAP_SHARED, 3</a>, 0) = 0x%d000\n", "mappings"),
        ("LOG_BYTES", b"1 getpid() = %d\n", "log is past"),
    ],
)
def test_the_limits_that_take_long_to_reach(log, monkeypatch, constant, line, limit):
    monkeypatch.setattr(limits, constant, 20 if constant == "MAPPINGS" else 10_000)
    log.write_bytes(START + b"".join(line % number for number in range(1, 1000)))
    assert limit in capped(lambda: imported(log))


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("service.json", lambda: b"[" * 100_000, "nested more than 64"),
        ("service.json", lambda: b" " * (limits.DOCUMENT_BYTES + 1), "past the limit of 16,777,216 bytes"),
        ("observation.json", None, "1,000 steps"),
    ],
)
def test_evidence_past_a_limit_is_refused(tmp_path, folder, name, text, limit):
    path = shutil.copytree(folder, tmp_path / "case") / "evidence" / name
    path.write_bytes(text()) if text else save(
        path, json.loads(path.read_text()) | {"commands": ["a"] * 1001}
    )
    assert limit in capped(lambda: imported(tmp_path / "case", None))


def test_a_log_larger_than_the_memory_is_streamed(log):
    with open(log, "wb") as file:
        file.writelines([START, *[b'1 write(1, "%s", 1) = 1\n' % (b"a" * 50_000)] * 2000])
    assert "stops before" in capped(lambda: imported(log).errors, megabytes=64)
    log.unlink()
