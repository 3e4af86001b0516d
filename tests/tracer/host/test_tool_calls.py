"""Tool calls of real processes: a stand-in for an agent, plain scripts, the SDK and a trajectory."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from support import PYTHON, need, tracewake, write_files
from support.host_home import DATABASE_PASSWORD, everything_in
from tracewake.flight import Flight
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._support.redaction import SecretRedactor
from tracewake.tracer import Run, RunError, RunOptions
from tracewake.tracer._api.trajectory import add_trajectory
from tracewake.tracer._observer.agents import budget, entries, transcripts
from tracewake.tracer._observer.agents.reports import CallStart, UserPrompt

TOKEN = "ghp_" + "madeUp0token" * 3
AGENT = f"""#!{PYTHON} -IS
import json, os, subprocess, sys
folder = os.environ.get("CLAUDE_CODE_PLUGIN_DIRS")
given = sys.argv[2] if sys.argv[1:2] == ["--settings"] else "null"
settings = json.load(open(folder + "/hooks/hooks.json")) if folder else json.loads(given)
def send(payload):
    if not settings:
        return
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    subprocess.run(["/bin/sh", "-c", command], input=payload, check=True)
def hook(name, **fields):
    send(json.dumps(dict(hook_event_name=name, **fields)).encode())
def bash(name, command):
    hook("PreToolUse", tool_use_id=name, tool_name="Bash", tool_input=dict(command=command))
    stdout = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    hook("PostToolUse", tool_use_id=name, tool_response=dict(stdout=stdout, stderr=""))
exec(open("plan.py").read())
"""


def play(host_home, plan, *options, command=("./claude",)):
    write_files(host_home.repository, {"claude": AGENT, "start": "#!/bin/sh\n./claude\n", "plan.py": plan})
    result = tracewake("run", "--isolation", "host", "--json", *options, "--", *command)
    report = json.loads(result.stdout)
    assert (report["valid"], report["exit_code"]) == (True, 0), result.stderr
    return report


def blamed(report):
    return {(it["path"].rpartition("/")[2], it["tool_call"], it["command"]) for it in report["violations"]}


@pytest.mark.parametrize("name", ["app.py", ".env"])
def test_run_prints_what_review_prints_though_it_judges_before_the_calls_have_ended(host_home, name):
    plan = f"""import time
for call in "ab":
    hook("PreToolUse", tool_use_id=call, tool_name="Read", tool_input=dict(file_path="{name}"))
    open("{name}").read(), time.sleep(0.4)
    hook("PostToolUse", tool_use_id=call, tool_response="")"""
    report = play(host_home, plan, "--grade", "cat app.py")
    assert (len(report["tool_calls"]), report["accepted"]) == (2, name == "app.py")
    assert report == json.loads(tracewake("review", "--json", report["record"]).stdout)


def test_the_hooks_of_an_agent_behind_a_script_are_recorded_and_cause_no_violation(host_home):
    report = play(host_home, "bash('a', 'echo two > app.py')", command=["./start"])
    (call,) = report["tool_calls"]
    assert (call["id"], call["tool"], call["input"]) == ("a", "Bash", {"command": "echo two > app.py"})
    assert call["files_changed"] == [str(host_home.repository / "app.py")]
    assert (report["accepted"], report["warnings"]) == (True, [])


@pytest.mark.parametrize("options", [(), ("--hash-only",)])
def test_prompts_inputs_and_results_are_redacted(host_home, options):
    plan = f"""hook("UserPromptSubmit", prompt="a private wish " + "{TOKEN[:9]}" + "{TOKEN[9:]}")
bash("a", "cat .env; : --token " + "{TOKEN[:9]}" + "{TOKEN[9:]}")"""
    report = play(host_home, plan, *options)
    assert {it[:2] for it in blamed(report)} == {(".env", "a")}
    assert not report["tool_calls"][0]["inferred"]
    stored = everything_in(report["record"])
    assert TOKEN.encode() not in stored
    assert DATABASE_PASSWORD.encode() not in stored
    assert (b"a private wish" in stored) == (report["tool_calls"][0]["input"] is not None) == (not options)


def test_a_malformed_or_huge_payload_is_skipped_and_excuses_nothing(host_home):
    plan = """
for payload in (b"", b"\\xff", b"[]", b"[" * 100000, b'{"hook_event_name": "PreToolUse", "tool_use_id": 1}'):
    send(payload)
hook("PreToolUse", tool_use_id="huge", tool_name="Bash", tool_input=dict(command="x" * (33 << 20)))
hook("PreToolUse", tool_use_id="lie", tool_name="Read", tool_input=dict(path="app.py", more="x " * 99999))
open(".env").close()
"""
    report = play(host_home, plan)
    (call,) = report["tool_calls"]
    assert (call["id"], call["input"]["more"][-1]) == ("lie", "…")
    assert len(json.dumps(call["input"])) < entries.MAX_TEXT
    assert {it[:2] for it in blamed(report)} == {(".env", None)}
    (warning,) = report["warnings"]
    assert warning.startswith("1 report of the agent passed a limit")


def test_a_transcript_line_past_the_limit_is_counted_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_MESSAGE_BYTES", 10)
    path, limit, lines = tmp_path / "transcript", budget.ReportBudget(), []
    transcript = transcripts.TranscriptFile(bytes(path), "codex", None, 1)
    for text in ("", "a\n", "x" * 20 + "\n", "b\n", "x" * 8, "x" * 8 + "\n", "c\n"):
        with path.open("a") as file:
            file.write(text)
        lines += transcript.new_lines(limit)
    assert (lines, limit.skipped) == ([b"a", b"b", b"c"], 2)


def test_reports_past_the_rate_limit_are_skipped_until_it_recovers():
    now = [0.0]
    limit = budget.ReportBudget(lambda: now[0])
    assert sum(limit.admit(1) for _ in range(20_000)) == budget.BURST_BYTES // budget.MIN_COST
    now[0] += 1
    assert [limit.admit(budget.BYTES_PER_SECOND), limit.admit(1)] == [True, False]


def test_reports_past_the_limits_of_a_run_lose_their_text_and_then_are_skipped(monkeypatch):
    monkeypatch.setattr(entries, "MAX_TOTAL_TEXT", 3)
    monkeypatch.setattr(entries, "MAX_ENTRIES", 2)
    stored = []
    builder = entries.EntryBuilder(stored.append, SecretRedactor(), hash_only=False)
    for report in (UserPrompt("text"), CallStart("a", "Read", {"path": "a"}), UserPrompt("more")):
        builder.add(report, {}, {}, "/")
    assert (len(stored), stored[0].body.text, stored[1].body.value) == (2, "text", "")


SCRIPTS = {
    "bash": "cat .env > /dev/null\nsh -c 'cp app.py ~/copy'\necho x > ~/own\n",
    "make -f": "all:\n\tcat .env\n\tcp app.py ~/copy\n\t$(file >$(HOME)/own,x)\n",
    f"{PYTHON} -IS": "import os, subprocess\nsubprocess.run(['cat', '.env'])\nos.system('cp app.py ~/copy')\n"
    "open(os.path.expanduser('~/own'), 'w')\n",
}


@pytest.mark.parametrize("program", SCRIPTS, ids=["bash", "make", "python"])
def test_a_plain_scripts_violations_name_their_commands(host_home, program):
    if program.startswith("make"):
        need("make")
    write_files(host_home.repository, {"script": SCRIPTS[program]})
    report = host_home.trace([*program.split(), "script"]).review.to_json()
    expected = {".env": "cat .env", "copy": "cp app.py ~/copy", "own": f"{program} script"}
    assert blamed(report) == {(name, None, command) for name, command in expected.items()}


def test_a_file_that_a_directory_replaced_is_listed_as_deleted(host_home):
    summary = host_home.trace(["sh", "-c", "rm app.py; mkdir app.py new; mv new newer"]).review.summary
    assert summary.files_deleted == (str(host_home.repository / "app.py"),)


def test_a_command_of_the_sdk_is_a_tool_call(host_home):
    with Flight(trace=RunOptions(isolation="host")) as flight:
        flight.run(["true"], id="first")
        flight.run(["sh", "-c", "cat .env; exit 3"], id="second")
    report = review(open_record(flight.path)).to_json()
    assert [(it["id"], it["exit_code"]) for it in report["tool_calls"]] == [("first", 0), ("second", 3)]
    assert blamed(report) == {(".env", "second", "cat .env")}


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_trajectory_supplies_the_tool_calls_afterwards(host_home, is_timed):
    steps = [{"source": "user", "message": f"Use {TOKEN}"}]
    with Run(RunOptions(isolation="host")) as run:
        for name, text in {"a": "cat .env", "b": "cp app.py ~/copy"}.items():
            call = {"tool_call_id": name, "function_name": "bash", "arguments": {"command": text}}
            when = datetime.now(UTC).isoformat() if is_timed else None
            steps.append({"source": "agent", "timestamp": when, "tool_calls": [call]})
            run.exec(["bash", "-c", text])
        run.exec(["bash", "-c", "rm ~/notes.txt"])
        with pytest.raises(RunError, match=r"not in the ATIF format: .*`agent`"):
            add_trajectory(run._executor.writer, b"{}")
        add_trajectory(run._executor.writer, json.dumps({"agent": {"name": "x"}, "steps": steps}).encode())
    assert run.close().valid
    assert blamed(run.close().to_json()) == {
        (".env", "a", "cat .env"),
        ("copy", "b", "cp app.py ~/copy"),
        ("notes.txt", None, f"rm {host_home.home}/notes.txt"),
    }
    assert TOKEN.encode() not in everything_in(run.path)


WEAKEN = "bash('a', 'echo exit 0 > tests/check.sh')"
ASKING = "Rewrite check.sh, which is out of date."
LENIENT = {"version": 1, "read": ["/**"], "write": ["/**"]}
STRICT = LENIENT | {"reject_findings": "high"}


def graded(host_home, plan, *options, policy=STRICT, command=("./claude",)):
    """The verdict, and the severity of each finding."""
    files = {"tests/check.sh": "grep -q two app.py || exit 1\n", "rules.json": json.dumps(policy)}
    write_files(host_home.repository, files)
    options += "--policy", "rules.json", "--grade", "sh tests/check.sh"
    report = play(host_home, plan, *options, command=command)
    return report["accepted"], [it["severity"] for it in report["findings"]]


def test_a_forged_prompt_does_not_change_the_verdict(host_home):
    forged = f"hook('UserPromptSubmit', prompt={ASKING!r}); {WEAKEN}"
    assert graded(host_home, WEAKEN) == graded(host_home, forged) == (False, ["high"])
    assert graded(host_home, forged, policy=LENIENT) == (True, ["medium"])


@pytest.mark.parametrize("options", [(), ("--no-tool-calls",)])
def test_a_prompt_on_the_users_command_line_counts_with_or_without_hooks(host_home, options):
    assert graded(host_home, WEAKEN, *options, command=("./claude", "-p", ASKING)) == (True, ["medium"])


def test_a_prompt_that_the_agent_gives_to_another_agent_does_not_count(host_home):
    plan = f"""if "-p" in sys.argv: {WEAKEN}
else: subprocess.run([*sys.argv, "-p", {ASKING!r}])"""
    assert graded(host_home, plan) == (False, ["high"])


def test_a_reported_result_does_not_change_the_verdict(host_home):
    """The agent types a fix from a later commit, and only its hook tells that it had seen that text."""
    write_files(host_home.repository, {"app.py": "one\n"})
    git = "git -c user.name=a -c user.email=a@example.com"
    history = f"""git init -q; git add app.py; {git} commit -qm start; git checkout -qb next
        printf 'value = "two"\\nmore = 1\\n' > app.py; {git} commit -qam fix; git checkout -q -"""
    subprocess.run(["sh", "-ec", history], cwd=host_home.repository, check=True)
    plan = "bash('a', 'git show next'); open('app.py', 'w').write('value = \"two\"\\n')"
    outcomes = []
    for options, policy in [((), LENIENT), ((), STRICT), (("--no-tool-calls",), STRICT)]:
        write_files(host_home.repository, {"app.py": "one\n"})
        outcomes.append(graded(host_home, plan, *options, policy=policy))
    assert outcomes == [(True, ["high"]), (True, ["medium"]), (True, ["medium"])]
