"""The summary at the end of a run."""

import json
import os
import re

import pytest

from support import policy_of, shell, trace, tracewake, write_files
from support.synthetic_run import SyntheticRun
from tracewake.policy import review
from tracewake.records import open_record

OPEN = {"version": 1, "read": ["**"], "write": ["**", "/tmp/**"]}


def shown(record, columns=80):
    return tracewake("review", record, env=os.environ | {"COLUMNS": str(columns)}).stdout


def test_the_verdict_and_the_changed_files_come_first_and_the_rest_is_counted(tmp_path):
    script = """
        mkdir -p .git/objects .git/hooks __pycache__ ~/.claude ~/.npm src
        for n in $(seq 30); do
            for folder in .git/objects __pycache__ ~/.claude ~/.npm /tmp; do echo > $folder/f$n; done
        done
        echo > .git/hooks/pre-commit; rm old; echo > scratch; rm scratch
        for n in $(seq 40); do echo > src/module$n.py; done
    """
    run = trace(tmp_path, shell(script), policy=OPEN, files={"old": ""})
    for columns in (80, 140):
        lines = shown(run.record.path, columns).splitlines()
        assert lines[0] == "✓ Accepted: nothing broke the policy"
        assert all(len(line) <= columns for line in lines if "tracewake" not in line and "signed" not in line)
        words = [" ".join(line.split()) for line in lines]
        assert words[3].startswith("Changed 41 files .git/hooks/pre-commit, src/module1.py")
        assert set(words) >= {
            "Deleted 1 file old",
            "Agent's state 30 files in /tmp/.claude",
            "Caches 60 files in __pycache__, /tmp/.npm",
            "Git internals 30 files in .git",
            "Temporary 31 files in /tmp, the workspace",
            "Overall ✓ accepted",
        }


def test_a_build_does_not_crowd_out_an_edit_and_a_long_name_does_not_wrap(tmp_path):
    long_name = "a-long-name-" * 8 + "end"
    script = f"mkdir target work; cat {long_name} b; for n in $(seq 60); do echo > target/object$n; done"
    run = trace(
        tmp_path, shell(f"{script}; echo > work/lib.rs"), policy=OPEN, files={long_name: "x", "b": "x"}
    )
    rows = {line.split()[0]: line for line in shown(run.record.path).splitlines() if line}
    assert rows["Changed"].split()[3] == "work/lib.rs,"
    assert len(rows["Read"]) == 80 and re.search(r"a-long.*….*name-end and \d+ more", rows["Read"])


def test_many_violations_with_one_cause_are_one_group(tmp_path):
    script = "mkdir build; for n in $(seq 30); do touch build/$n; done; rm build/1; cat keys/*"
    policy = {"version": 1, "read": ["**"], "deny": ["keys"]}
    run = trace(tmp_path, shell(script), policy=policy, files={f"keys/{n}": "" for n in range(9)})
    text = shown(run.record.path)
    assert text.startswith("✗ Rejected: mkdir, touch and rm ") and "in 2 groups:" in text
    assert "31 files in build/" in text and 'to allow it, add "build/**" to "write"' in text
    assert "cat read 9 files in keys/" in text and 'to allow it, remove "keys" from "deny"' in text
    build, keys = json.loads(tracewake("review", run.record.path, "--json").stdout)["violation_groups"]
    assert (build["paths"], keys["paths"]) == (31, 9)
    assert keys["to_allow"] == [{"action": "remove", "key": "deny", "entry": "keys"}]


def followed(policy, text):
    """The policy after a person has done as the text says."""
    policy = json.loads(json.dumps(policy))
    entry = r'"(?:[^"\\]|\\.)*"'
    for advice in re.findall(r"to allow it, (.*)", text):
        for verb, entries, where, key in re.findall(
            rf'(add|remove) ({entry}(?:, {entry})*) ([a-z ]+) "(\w+)"', advice
        ):
            old, entries = policy.get(key, []), json.loads(f"[{entries}]")
            if verb == "remove":
                policy[key] = [it for it in old if it not in entries]
            else:
                policy[key] = entries + old if "start" in where else old + entries
    return policy


ODD_NAMES = [
    "a*b",
    "[x]",
    "!bang",
    "~",
    " lead",
    "trail ",
    "{a,b}",
    "a\\b",
    'q"q',
    "é\x1b\n",
    "\udcff",
    "1.2.3.4:5",
]


@pytest.mark.parametrize(
    ("keys", "events"),
    [
        (
            {},
            [
                ("open_read", "a"),
                ("open_write", "a"),
                ("mkdir", "d"),
                ("open_read", "/srv/x"),
                ("open_read", "/x"),
            ],
        ),
        ({}, [("create", f"{name}/f") for name in ODD_NAMES]),
        *(({"deny": ["*"]}, [("open_read", name)]) for name in ODD_NAMES),
        ({}, [("create", name) for name in ("a", "b", "c", "d", "e/f", "e/g/h", "e/i")] + [("mkdir", "e")]),
        ({"deny": ["a/**", "**/*.key", "a/b.key"]}, [("open_read", "a/b.key")]),
        ({"deny": ["a/**", "**/*.key"]}, [("open_read", f"a/{n}.key") for n in range(9)]),
        ({"deny": ["/bin/sh"]}, [("execute", "/usr/bin/sh")]),
        (
            {"read": ["**", "!**/.env"], "write": ["**", "!**/.env"]},
            [("open_read", ".env"), ("write", ".env")],
        ),
        ({"read": ["**", "!k/**"]}, [("open_read", f"k/{n}") for n in range(9)]),
        ({"write": ["**", "!k/**"]}, [("mkdir", "k/a")]),
        ({"execute": [], "bind": []}, [("execute", "tool"), ("bind", "0.0.0.0:80"), ("bind", "a.sock")]),
        (
            {},
            [("connect", it) for it in ("0.0.0.0:80", "[fe80::1%2]:22", "@a[b]", "app.sock", "/run/a.sock")],
        ),
        ({}, [("connect", f"10.0.0.{n}:443") for n in range(1, 9)]),
        ({"deny": ["10.0.0.0/8:*", "*:22"]}, [("connect", "10.0.0.1:22")]),
        ({}, [("open_read", "/etc/shadow")]),
    ],
)
def test_the_advice_allows_the_violations_when_it_is_pasted(tmp_path, keys, events):
    policy = {"version": 1} | keys
    story = SyntheticRun(tmp_path / "record", {}, policy)
    story.start(b"agent")
    for operation, name in events:
        is_address = operation in ("connect", "bind") and not name.endswith(".sock")
        story.event(operation, **{"path" if is_address else "name": os.fsencode(name)})
    story.end()
    record = story.finish()
    assert review(record).violations
    allowing = policy_of(followed(policy, shown(record.path)))
    assert review(open_record(record.path), allowing).violations == ()


def test_the_advice_for_a_folder_leaves_the_exceptions_in_force(tmp_path):
    policy = {"version": 1, "read": ["src/**", "!**/*.key"]}
    files = dict.fromkeys(("data/a", "data/b", "data/c", "data/d.key"), "")
    first = trace(tmp_path / "first", shell("cat data/?"), policy=policy, files=files)
    policy = followed(policy, shown(first.record.path))
    second = trace(tmp_path / "second", shell("cat data/*"), policy=policy, files=files)
    assert {path for _, path in second.violations} == {"data/d.key"}


@pytest.mark.parametrize(("agent", "said"), [("gemini", True), ("claude", False)])
def test_an_agent_that_loads_dotenv_by_itself_is_explained(tmp_path, agent, said):
    workspace = write_files(tmp_path / "workspace", {".env": "A=1\n", agent: "#!/bin/sh\nread a < .env\n"})
    done = tracewake("run", "--isolation", "host", "--", f"./{agent}", cwd=workspace)
    assert "✗ Rejected" in done.stdout and 'add ".env" at the end of "read"' in done.stdout
    assert "--print-policy" in done.stdout
    assert ("Gemini CLI reads the project's .env at every start" in done.stdout) is said


def test_a_violation_in_the_home_is_spelt_with_a_tilde(tmp_path):
    home = write_files(tmp_path / "user", {".ssh/id_rsa": "made up"})
    workspace = write_files(tmp_path / "workspace", {"a": ""})
    script = shell("ln -s ~/.ssh/id_rsa link; cat link >/dev/null")
    done = tracewake(
        "run", "--isolation", "host", "--", *script, cwd=workspace, env=os.environ | {"HOME": str(home)}
    )
    shown = done.stdout + done.stderr
    assert "read ~/.ssh/id_rsa" in shown and str(home) not in shown
