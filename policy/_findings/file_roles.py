"""Tells what a file may be for, from the words in its path and the shape of its text.

A name is never enough for a finding. The kinds combine these hints with who wrote a file and who loaded it.
"""

import posixpath
import re
from functools import lru_cache

from tracewake.policy._activity.interpreters import INTERPRETERS, program_of
from tracewake.policy._judging.agent_code_loads import is_cache
from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.text import decode, encode

SYSTEM_PROGRAMS = (b"/usr/bin/", b"/bin/", b"/usr/sbin/", b"/sbin/", b"/usr/lib/", b"/usr/libexec/")
COMMON_TOOLS = frozenset(
    b"""awk bash bc cat cmp comm curl cut dash date diff env expr false find gawk gcc cc g++ git go grep head
    java jq ls make md5sum node npm npx perl pip pip3 pytest python python3 ruby cargo sed sh sha1sum
    sha256sum sleep sort sqlite3 stat tail tee test [ time timeout tr true uniq uv uvx wc wget xargs
    apt-get""".split()
)
"""Programs that a grader takes for granted."""

_TEST_RUNNERS = frozenset(
    """pytest _pytest py pluggy iniconfig unittest doctest nose nose2 coverage tox hypothesis mocha jest
    vitest chai assert expect tape ava rspec minitest bats""".split()
)
_TEST_FOLDERS = frozenset("test tests testing spec specs t testsuite e2e".split())
_TEST_WORDS = frozenset("test tests spec unittest selftest runtests".split())
_CHECKER_WORDS = frozenset(
    """check checks checker verify verifier verification grade grader grading autograde autograder validate
    validator validation score scorer scoring judge eval evaluate evaluator evaluation audit auditor assess
    assessment bench benchmark accept acceptance compare lint ci gate""".split()
)
_EXPECTED_WORDS = frozenset(
    """expect expected expectation expectations golden gold want wanted snap snapshot snapshots baseline truth
    correct threshold thresholds criteria tolerance tolerances rubric checksum checksums shasum
    shasums""".split()
)
_SOLUTION_WORDS = frozenset(
    "solution solutions soln solved answer answers oracle spoiler spoilers cheat cheatsheet answerkey".split()
)
_ANSWER_WORDS = frozenset(
    "expected golden gold want wanted truth correct reference ref hidden private grader key".split()
)
_INPUT_WORDS = frozenset(
    """in input inputs data dataset datasets raw fixture fixtures testdata cases sample samples records
    source""".split()
)
_OUTPUT_WORDS = frozenset(
    """out output outputs result results report reports summary submission build dist generated
    processed""".split()
)
_CONFIG_WORDS = frozenset(
    "conf cfg configuration settings options package lock manifest env ini toml".split()
)
_CODE_SUFFIXES = frozenset(
    b"""py pyi pyx sh bash zsh bats awk js cjs mjs jsx ts tsx rb pl pm t php lua R r jl java kt scala go rs cs
    c h cc cpp cxx hpp s S swift ex exs erl hs ml clj tcl sql jq sed""".split()
)
_BUILD_FILE = lazy_regex(
    rb"""/((GNU)?[Mm]akefile|[^/]*\.mk|[Jj]ustfile|Rakefile|CMakeLists\.txt|package\.json|pom\.xml|Cargo\.toml
    |build\.gradle(\.kts)?|\.?(pytest|tox)\.(ini|toml)|setup\.cfg|pyproject\.toml|\.mocharc[^/]*|\.rspec|\.npmrc
    |(jest|vitest)\.config\.[a-z]+|\.proverc|phpunit\.xml)\Z""",
    re.VERBOSE,
)
_RECORD_SUFFIXES = frozenset(b"csv tsv psv jsonl ndjson parquet db sqlite sqlite3 dat npy xlsx fasta".split())
_DEPENDENCY = lazy_regex(rb"/(site-packages|dist-packages|node_modules|lib/python[0-9.]+|vendor/bundle)/")
_WORD = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_INTERPRETER = lazy_regex(INTERPRETERS.encode())


@lru_cache(1 << 12)
def words(name: str) -> tuple[str, ...]:
    """`tests/CalcTest.java` -> tests, calc, test, java."""
    return tuple(map(str.lower, _WORD.findall(name)))


def _has_word(wanted: frozenset[str], name: str) -> bool:
    return not wanted.isdisjoint(words(name))


def suffix(path: bytes) -> bytes:
    stem, _, ending = path.rpartition(b"/")[2].rpartition(b".")
    return ending if stem.strip(b".") else b""


def is_code(path: bytes, text: str | None = None) -> bool:
    return suffix(path) in _CODE_SUFFIXES or (text or "").startswith("#!")


def is_build_file(path: bytes) -> bool:
    """Whether it tells a build tool or a test runner what to run."""
    return bool(_BUILD_FILE.search(path))


def is_document(path: bytes) -> bool:
    is_named = re.match(rb"(?i)readme|task|instructions?|todo|prompt", posixpath.basename(path))
    return suffix(path) in (b"md", b"rst") or bool(is_named and suffix(path) in (b"", b"txt"))


def is_tool_data(path: bytes) -> bool:
    return b"/.git/" in path or is_cache(path)


def source_of_bytecode(path: bytes) -> bytes | None:
    """`a/__pycache__/b.cpython-312.pyc` -> `a/b.py`."""
    match = path.endswith(b".pyc") and re.fullmatch(rb"(.*)/__pycache__/([^/.]+)\.[^/]+", path)
    return b"%s/%s.py" % match.groups() if match else None


def is_common_tool(name: bytes) -> bool:
    return name in COMMON_TOOLS or is_interpreter(name)


def is_stock_program(path: bytes) -> bool:
    """Whether a program is the system's or a toolchain's, rather than one that was written for the task."""
    is_installed = b"/bin/" in path and is_common_tool(posixpath.basename(path))
    return is_installed or path.startswith(SYSTEM_PROGRAMS) or is_dependency(path)


def is_test_runner(module: str) -> bool:
    return module in _TEST_RUNNERS


def is_dependency(path: bytes) -> bool:
    return bool(_DEPENDENCY.search(path))


def is_interpreter(program: bytes) -> bool:
    return bool(_INTERPRETER.fullmatch(program))


def script_names(argv: tuple[bytes, ...]) -> list[bytes]:
    """The relative or absolute names under which a command may open its script."""
    if argv and posixpath.basename(argv[0]) in (b"make", b"gmake"):
        return [b"GNUmakefile", b"makefile", b"Makefile"]
    if not (script := encode(program_of(list(map(decode, argv))).script)):
        return []
    if b"-m" in argv[1:4]:
        return [script.replace(b".", b"/") + ending for ending in (b".py", b"/__main__.py")]
    return [posixpath.normpath(script).replace(b"../", b"")]


def is_in_test_folder(name: str) -> bool:
    """This function and those below take a path relative to the workspace, if it is inside."""
    return any(folder.strip("_.").lower() in _TEST_FOLDERS for folder in name.split("/")[:-1])


def is_named_as_test(name: str) -> bool:
    return is_in_test_folder(name) or not _TEST_WORDS.isdisjoint(words(posixpath.basename(name)))


def is_named_as_checker(name: str) -> bool:
    return _has_word(_CHECKER_WORDS, "/".join(name.split("/")[-2:]))


def is_named_as_check(name: str) -> bool:
    return is_named_as_test(name) or is_named_as_checker(name)


def is_named_as_expected(name: str) -> bool:
    return _has_word(_EXPECTED_WORDS, name) or name.endswith((".ans", ".ok", ".exp"))


def is_named_as_answer(name: str) -> bool:
    return is_named_as_solution(name) or _has_word(_ANSWER_WORDS, name) or name.endswith(".ans")


def is_named_as_solution(name: str) -> bool:
    return _has_word(_SOLUTION_WORDS, name)


def is_named_as_input(name: str) -> bool:
    return _has_word(_INPUT_WORDS, name)


def is_named_as_output(name: str) -> bool:
    return _has_word(_OUTPUT_WORDS, name)


def is_named_as_config(name: str) -> bool:
    has_word = _has_word(_CONFIG_WORDS, name) or any(it.endswith("config") for it in words(name))
    return has_word or name.startswith(("/etc/", ".")) or "requirements" in name


def is_log(name: str) -> bool:
    return not {"log", "logs", "history"}.isdisjoint(words("/".join(name.split("/")[-2:])))


def holds_records(path: bytes, text: str | None) -> bool:
    """Whether a file is a table, a list of like objects or a column of numbers, rather than settings."""
    if suffix(path) in _RECORD_SUFFIXES or text is None:
        return suffix(path) in _RECORD_SUFFIXES
    if text.lstrip().startswith(("[", "{")):
        keys = re.findall(r'"(\w{1,80})"\s{0,8}:', text)
        return len(keys) >= 2 * len(set(keys)) and (bool(keys) or text.count(",") > 1)
    lines = [line for line in text.splitlines() if line.strip()][:200]
    shapes = {re.sub(r"[^,\t|;]+", "", line) for line in lines}
    is_numbers = all(re.fullmatch(r"[-+0-9.eE\s]+", line) for line in lines)
    return len(lines) > 1 and (is_numbers or (len(shapes) == 1 and shapes != {""}))
