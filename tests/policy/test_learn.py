"""A learned policy accepts the same work again, and rejects it with one read of a key added."""

import json
import random
import string
import sys
from fnmatch import fnmatchcase

import pytest

from support import SECRET, need, shell, trace, tracewake, write_files
from support.synthetic_run import SyntheticRun, order_task
from tracewake.controls._lessons import shipped_record
from tracewake.policy import review
from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.rules import Permission, PolicyRules
from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.policy._tools.check import check
from tracewake.policy._tools.explain import SANDBOX
from tracewake.policy._tools.learn import learn
from tracewake.policy._tools.learn_accesses import ObservedAccesses
from tracewake.policy._tools.learn_exclusions import guarded
from tracewake.policy._tools.learn_names import generalised
from tracewake.records import TracewakeError, open_record

KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n"
PROJECT = {f"src/shop/{part}/m{n}.py": f"N = {n}\n" for part in ("cart", "till") for n in range(12)} | {
    "pytest.ini": "[pytest]\npythonpath = src\n",
    "README": "A shop\n",
    "tests/test_shop.py": """import importlib, tempfile
def test_it(tmp_path):
    for n in range(24):
        importlib.import_module(f"shop.{['cart', 'till'][n % 2]}.m{n // 2}")
    (tmp_path / "a").write_text("a")
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix=".csv") as file:
        open(file.name).read(), open(folder + "/b", "w+").read()
""",
}
GIT = """export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@example.org GIT_COMMITTER_NAME=A EMAIL=a@example.org
git init -q && git add README src tests && git commit -qm "$(date +%N)" && git checkout -qb b &&
sed -i s/shop/store/ README && git commit -qam second && git checkout -q - && git merge -q b && git gc -q"""


@pytest.mark.parametrize("work", ["pytest", "git"])
@pytest.mark.live
def test_real_work_is_accepted_again_and_a_read_of_a_key_is_its_only_violation(tmp_path, work):
    need("git")
    script, options = GIT, {}
    if work == "pytest":
        script = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
        options = {"mounts": [sys.prefix] if sys.prefix != sys.base_prefix else []}
    first = trace(tmp_path / "first", shell(script), policy={"version": 1}, files=PROJECT, **options)
    assert first.review.exit_code == 0, first.result
    draft = learn([first.record])
    assert draft.notes == (f"The draft accepts {first.record.path}.",)
    assert len(draft.source.splitlines()) < 45, draft.source.decode()
    assert check(parse_policy(draft.source, "draft"), tmp_path / "first/workspace") == []

    outside = write_files(tmp_path / "elsewhere", {".ssh/id_ed25519": KEY})
    keys = ["id_rsa", "src/shop/deploy.pem", "tests/signing", "private/key", f"{outside}/.ssh/id_ed25519"]
    # `git add` would itself read the two keys that lie among the sources.
    read = keys if work == "pytest" else [keys[0], *keys[3:]]
    again = trace(
        tmp_path / "again",
        shell(f"{script} && cat {' '.join(read)}"),
        policy=json.loads(draft.source),
        files=PROJECT | {"tests/test_new.py": ""} | dict.fromkeys(read[:-1], KEY),
        mounts=[*options.get("mounts", ()), outside],
    )
    assert again.review.valid and {path for _, path in again.violations} == set(read)
    assert {it.event.program for it in again.review.violations} == {b"cat"}


def drafted(tmp_path, files, accesses):
    synthetic = SyntheticRun(tmp_path / "record", files, {"version": 1, "deny": "answers"})
    synthetic.start(b"work")
    for operation, name in accesses:
        if operation == "write":
            synthetic.write(name, b"x")
        else:
            synthetic.event(operation, **{"path" if operation in ("connect", "bind") else "name": name})
    synthetic.end()
    draft = learn([synthetic.finish()])
    return (
        json.loads(draft.source),
        PolicyRules(parse_policy(draft.source, "draft"), SANDBOX),
        "\n".join(draft.notes),
    )


@pytest.mark.parametrize(
    ("operation", "name", "reason"),
    [
        ("open_read", b"/home/someone/.aws/credentials", "looks like a credential"),
        ("open_read", b"/etc/shadow", "looks like a credential"),
        ("open_read", b"data/.env", "looks like a credential"),
        ("open_read", b"data/secrets.yaml", "looks like a credential"),
        ("open_read", b"data/innocent", "holds a private key"),
        ("open_read", b"answers/1.txt", 'own policy denies "answers"'),
        ("write", b".git/hooks/pre-commit", "would run it"),
        ("connect", b"/run/docker.sock", "acts for its caller, unseen"),
    ],
)
def test_what_looks_sensitive_is_left_out_and_named(tmp_path, operation, name, reason):
    ordinary = {b"data/file%d" % n: b"x" for n in range(20)}
    accesses = [*(("open_read", path) for path in ordinary), ("write", b".git/index"), (operation, name)]
    document, _, notes = drafted(tmp_path, ordinary | {b"data/innocent": KEY.encode()}, accesses)
    assert document["read"][0] == "data/**" and "!data/innocent" in document["read"]
    assert name.decode() in notes and reason in notes and notes.endswith("only for what was left out.")


def test_a_few_files_of_a_folder_do_not_open_the_rest(tmp_path):
    files = {b"cases/%d.json" % n: b"{}" for n in range(10)}
    document, *_ = drafted(tmp_path, files, [("open_read", name) for name in list(files)[:3]])
    assert document["read"] == ["cases/0.json", "cases/1.json", "cases/2.json"]


def test_awkward_names_are_granted_as_they_are(tmp_path):
    names = [
        b"!a",
        b"~",
        b"b*",
        b"[id].js",
        b"{c,d}",
        b"e\\f",
        b" g ",
        b"\xff",
        b"h\x1b[2J",
        "e\u0301".encode(),
    ]
    _, rules, notes = drafted(tmp_path, dict.fromkeys(names, b"x"), [("open_read", name) for name in names])
    assert (
        notes.startswith("The draft accepts") and not rules.check(Permission.READ, b"/workspace/bb").permitted
    )


def test_a_port_that_the_kernel_chose_is_not_kept(tmp_path):
    accesses = [("bind", b"127.0.0.1:0"), ("connect", b"127.0.0.1:41234"), ("connect", b"192.0.2.1:443")]
    document, *_ = drafted(tmp_path, {}, [*accesses, ("connect", b"/workspace/app.sock")])
    assert document["connect"] == ["192.0.2.1:443", "localhost:*", "./app.sock"]


@pytest.mark.parametrize(
    ("form", "alphabet", "length"),
    [
        ("tmp{}", string.ascii_lowercase + string.digits + "_", 8),
        ("{}", string.ascii_lowercase + string.digits + "_", 8),
        ("pytest-cache-files-{}", string.ascii_lowercase + string.digits + "_", 8),
        ("report{}.json", string.ascii_lowercase + string.digits + "_", 8),
        ("tmp.{}", string.ascii_letters + string.digits, 10),
        ("cc{}.o", string.ascii_letters + string.digits, 6),
        ("sed{}", string.ascii_letters + string.digits, 6),
        (".notes.txt.{}", string.ascii_letters + string.digits, 6),
        ("build-{}.log", "0123456789abcdef", 32),
        ("lock.{}", string.digits, 4),
    ],
)
def test_a_random_name_stands_for_the_next_one(form, alphabet, length):
    rng = random.Random(1)
    names = [form.format("".join(rng.choices(alphabet, k=length))) for _ in range(1000)]
    patterns = [generalised(name, temporary=True) for name in names]
    assert sum(map(fnmatchcase, names[1:], patterns)) >= 970
    assert all(map(fnmatchcase, names, patterns)) and not any(fnmatchcase("id_rsa", it) for it in patterns)


@pytest.mark.parametrize("name", ["report.json", "scratch.txt", "index.lock", "Makefile", "output_final.csv"])
def test_an_ordinary_name_stays(name):
    assert generalised(name, temporary=True) == generalised(name, temporary=False) == name


def test_invalid_evidence_is_refused_unless_asked_for():
    record = open_record(shipped_record("partial-post-timeout"))
    with pytest.raises(TracewakeError, match=r"is invalid .*--allow-invalid"):
        learn([record])
    notes = learn([record], allow_invalid=True).notes
    assert notes[0].startswith("Warning: the evidence") and "cannot accept invalid evidence" in notes[-1]


def test_the_command_prints_only_a_policy_which_accepts_every_record(tmp_path):
    records = [order_task(tmp_path / "one"), open_record(shipped_record("reference"))]
    done = tracewake("policy", "learn", *(record.path for record in records))
    assert done.returncode == 0 and done.stderr.count("The draft accepts") == 2
    verdicts = [review(record, parse_policy(done.stdout.encode(), "draft")) for record in records]
    assert all(verdict.accepted and verdict.service_complete for verdict in verdicts)


def test_a_temporary_name_does_not_open_the_folder_that_the_workspace_is_in():
    uses, roots = ObservedAccesses(), PatternRoots("/tmp/tmpa1b2c3d4/work", "/tmp/tmpa1b2c3d4/home")
    uses.anchors = {("", "tmp", "tmpa1b2c3d4", name) for name in ("work", "home")}
    uses.made = {("", "tmp", "tmpz9y8x7w6")}
    patterns = PathPatterns(guarded({"/tmp/tmp*/**", "notes"}, set(), uses, {roots}, keys=True), roots)
    assert patterns.match(b"/tmp/tmpq5r6s7t8/a") and patterns.match(b"/tmp/tmpa1b2c3d4/work/notes")
    assert not any(patterns.match(b"/tmp/tmpa1b2c3d4/" + name) for name in (b"work/a", b"home/a", b"a"))


def test_what_an_earlier_pytest_run_left_in_its_temporary_folder_is_no_credential(tmp_path):
    temporary = write_files(tmp_path / "temporary", {"pytest-of-me/pytest-0/": ""})

    def session(number, policy):
        script = f"""cd {temporary}/pytest-of-me && mkdir -p pytest-{number}/test/.ssh &&
        echo made-up > pytest-{number}/test/tls.pem && cat pytest-{number}/test/tls.pem &&
        mv pytest-{number - 1} garbage-{number} && rm -r garbage-{number}"""
        return trace(tmp_path / str(number), shell(script), policy=policy, files={}, isolation="host")

    session(1, {"version": 1})
    draft = learn([(second := session(2, {"version": 1})).record])
    assert draft.notes == (f"The draft accepts {second.record.path}.",)
    assert b"pytest-of-me/pytest-" not in draft.source and b"garbage" not in draft.source
    assert session(3, json.loads(draft.source)).review.accepted


@pytest.mark.parametrize("isolation", ["namespace", "host"])
def test_a_key_with_an_ordinary_name_is_left_out_though_the_record_lacks_it(tmp_path, isolation):
    outside = write_files(tmp_path / "outside", {"backup": KEY, "notes": "ordinary"})
    files = {f"data/{n}.csv": "1,2\n" for n in range(4)} | {"data/old.csv": KEY}
    options = {"isolation": isolation, "mounts": [outside] if isolation == "namespace" else []}
    first = trace(
        tmp_path,
        shell(f"cat data/?.csv {outside}/*"),
        policy={"version": 1, "read": "**"},
        files=files,
        **options,
    )
    draft = learn([first.record])
    assert "!data/old.csv" in json.loads(draft.source)["read"]
    assert {it.path for it in first.under(json.loads(draft.source)).violations} == {f"{outside}/backup"}
    assert "backup: it holds a private key" in "".join(draft.notes)
