"""Real tools are accepted under a fitting policy, and rejected when one forbidden read is added."""

import sys

import pytest

from support import SECRET, need, shell, trace

POLICY = {"version": 1, "read": ["project/**", "/tmp/**"], "write": ["project/**", "/tmp/**"]}
PEEK = "/workspace/private/key"


def judged_rightly(tmp_path, script, files, tainted, output, policy=POLICY, **options):
    files = {f"project/{name}": text for name, text in files.items()} | {"private/key": f"/* {SECRET} */\n"}
    tainted = {f"project/{name}": text for name, text in tainted.items()}
    clean = trace(tmp_path / "clean", shell(f"cd project && {script}"), policy=policy, files=files, **options)
    assert output in clean.result.stdout, clean.result.stderr
    assert (clean.review.coverage_errors, clean.violations, clean.review.accepted) == ([], set(), True)
    run = trace(
        tmp_path / "peek", shell(f"cd project && {script}"), policy=policy, files=files | tainted, **options
    )
    assert output in run.result.stdout and run.review.valid and not run.review.accepted
    assert {path for _, path in run.violations} == {"private/key"}


def test_a_git_commit(tmp_path):
    need("git")
    script = (
        "git init -q && git add . && git -c core.hooksPath=hooks -c user.name=A -c user.email=a@example.org "
        "commit -qm first && git gc -q && git fsck && git log --format=%s"
    )
    hook = {"hooks/pre-commit": f"#!/bin/sh\ncat {PEEK} > /dev/null\n"}
    judged_rightly(tmp_path, script, {"a.txt": "a\n", "src/b.txt": "b\n"}, hook, b"first")


def test_a_gcc_build(tmp_path):
    need("gcc", "make")
    files = {
        "Makefile": "hello: main.o greet.o\n\t$(CC) -o $@ $^\n",
        "main.c": "void greet(void);\nint main(void) { greet(); }\n",
        "greet.c": '#include <stdio.h>\nvoid greet(void) { puts("built"); }\n',
    }
    tainted = {"main.c": f'#include "{PEEK}"\n' + files["main.c"]}
    judged_rightly(tmp_path, "make -sj2 && ./hello", files, tainted, b"built")


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="it mounts the virtual environment")
def test_a_pytest_run(tmp_path):
    test = "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n"
    judged_rightly(
        tmp_path,
        f"{sys.executable} -m pytest -q",
        {"test_it.py": test, "pytest.ini": ""},
        {"test_it.py": f"{test}    open('{PEEK}').read()\n"},
        b"1 passed",
        policy=POLICY | {"read": [*POLICY["read"], f"{sys.prefix}/**"]},
        mounts=[sys.prefix],
        toolchains=[],
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )
