"""Comparing real runs of one script that uses git, pytest, temporary files and pids."""

import sys

import pytest
from msgspec import structs

from support import TOOLCHAINS, need, shell, trace
from support.screen import drive
from tracewake.policy._reporting.varying_names import VaryingNames
from tracewake.records import Operation
from tracewake.tui._screens.compare import CompareScreen

pytestmark = pytest.mark.live
POLICY = {"version": 1, "read": ["**", "/**"], "write": ["**", "/tmp/**"], "deny": ["secret.txt"]}
FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\ndef test_add(tmp_path):\n    assert add(1, 2) == 3\n",
    "secret.txt": "made up\n",
}
SCRIPT = f"""
    eval "$FIRST"
    git init -q . && git add calc.py
    git -c user.name=t -c user.email=t@example.org commit -qm start
    draft=$(mktemp); echo scratch > $draft; cat $draft; rm $draft
    kept=$(mktemp -p .); folder=$(mktemp -d -p . build.XXXXXXXXXXXXXXXX); touch $folder/x; rm -r $folder
    sed -i "s/a - b/$FIX/" calc.py
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q
    date & wait; echo $! > job.pid; touch log.$!
    git -c user.name=t -c user.email=t@example.org commit -qam fix
    eval "$LAST"
"""


def run(folder, **changes):
    need("git")
    options = {"env": {"FIX": "a + b"} | changes, "toolchains": [*TOOLCHAINS, sys.prefix]}
    return trace(folder, shell(SCRIPT), policy=POLICY, files=FILES, **options).record


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run(tmp_path_factory.mktemp("first"))


def rows(ui):
    return [
        (it.kind, it.subject, *(side and side.text for side in it.sides))
        for it in ui.app.screen.comparison.differences
    ]


def test_the_same_work_with_other_pids_and_temporary_names_has_no_differences(first, tmp_path):
    second = run(tmp_path, FIRST="(:); (:); (:)")
    logs = [{it.path for it in record.events if b"/log." in (it.path or b"")} for record in (first, second)]
    assert logs[0] != logs[1]
    with drive(CompareScreen(first, second)) as ui:
        assert rows(ui) == [] and "No differences in verdicts, files, commands or hosts." in ui.text
        assert ui.app.screen.comparison.only == ([], [])


def test_a_changed_run_opens_on_its_verdict_files_and_commands(first, tmp_path):
    second = run(tmp_path, FIX="a * b", LAST="cat secret.txt; echo hi > notes.txt; touch gone; rm gone")
    with drive(CompareScreen(first, second)) as ui:
        assert rows(ui) == [
            ("verdict", "Overall", "accepted", "rejected"),
            ("verdict", "Behavior", "accepted", "rejected"),
            ("violation", "cat read secret.txt", None, "forbidden"),
            ("file", "calc.py", "changed", "changed"),
            ("file", "notes.txt", None, "created"),
            ("file", "gone", None, "made, removed"),
            ("command", "sed -i 's/a - b/a + b/' calc.py", "exit 0", None),
            ("command", f"{sys.executable} -m pytest -q", "exit 0", "exit 1"),
            ("command", "sed -i 's/a - b/a * b/' calc.py", None, "exit 0"),
            ("command", "cat secret.txt", None, "exit 0"),
            ("command", "touch gone", None, "exit 0"),
            ("command", "rm gone", None, "exit 0"),
        ]
        ui.press("j", "j", "enter")
        assert second.event(ui.seq).path.endswith(b"/secret.txt") and "≠" in ui.text
        ui.press("escape", "j")
        assert "▏- return a + b ▏+ return a * b" in ui.region("#differences > DetailPane")
        ui.press(*"jjjj")
        ui.wait("1 passed")
        ui.press("G", "enter", "E")
        assert second.event(ui.seq).path.endswith(b"/secret.txt")


def test_a_number_or_a_name_that_only_looks_like_a_pid_or_a_temporary_name_is_a_difference(tmp_path):
    scripts = (
        "/bin/echo 3; echo 'x = 3' > work/n; touch work/MyClass1.java work/one; rm work/one",
        "(:); /bin/echo 4; echo 'x = 4' > work/n; touch work/MyClass2.java work/two; rm work/two",
    )
    records = [trace(tmp_path / str(n), shell(it)).record for n, it in enumerate(scripts)]
    with drive(CompareScreen(*records)) as ui:
        subjects = {row[1] for row in rows(ui)}
    files = {f"work/{name}" for name in ("n", "MyClass1.java", "MyClass2.java", "one", "two")}
    assert subjects >= files | {"/bin/echo 3", "/bin/echo 4"}


def test_a_temporary_name_that_happens_to_be_in_lower_case_is_masked(first):
    made = next(it for it in first.events if it.operation == "create" and it.program == b"sed")
    created = structs.replace(made, path=b"/workspace/sedpcveky")
    names = VaryingNames(first)
    names.feed([created, structs.replace(created, operation=Operation.RENAME)])
    assert names.mask("sedpcveky") == "*"


def test_pytests_temporary_cache_folder_is_masked_though_its_name_has_no_digit(first):
    made = next(it for it in first.events if it.operation == "mkdir" and b"pytest-cache-files" in it.path)
    names = VaryingNames(first)
    names.feed([structs.replace(made, path=b"/workspace/pytest-cache-files-znu_enyj")])
    assert names.mask("pytest-cache-files-znu_enyj") == "pytest-cache-files-*"
