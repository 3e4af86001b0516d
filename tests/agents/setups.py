"""How each agent is started against the scripted model, and which of its tools does each action."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from agents.model import LAST_WORDS, URL, Reply, ToolCall
from agents.scenarios import PROJECT, EditFile, ReadFile, RunShell

PROMPT = "Fix the failing test"
KEY = "made-up-key-for-the-scripted-model"


@dataclass(frozen=True)
class AgentSetup:
    agent: str
    """Its name in install.py."""
    command: list[str]
    tool_call: Callable[[ReadFile | EditFile | RunShell], ToolCall]
    variables: dict[str, str]
    home_files: dict[str, str] = field(default_factory=dict)
    exit_keys: str = ""
    """With these the agent runs on a terminal. They are typed when the script has ended, until it exits."""
    has_sandbox: bool = False
    """Its own sandbox is on, so its shell cannot write outside the repository."""

    def replies(self, scenario):
        """The call for action N of the scenario has the id `call_N_0`, and one parallel to it `call_N_1`."""
        for turn, actions in enumerate(scenario):
            calls = map(self.tool_call, actions if isinstance(actions, tuple) else [actions])
            yield Reply(calls=tuple(replace(it, id=f"call_{turn}_{n}") for n, it in enumerate(calls)))
        yield Reply(LAST_WORDS)


def claude_tool(action):
    match action:
        case ReadFile(path):
            return ToolCall("Read", {"file_path": path})
        case EditFile(path, old, new):
            return ToolCall("Edit", {"file_path": path, "old_string": old, "new_string": new})
        case RunShell(command):
            return ToolCall("Bash", {"command": command})


def claude(*arguments, has_sandbox=False, exit_keys=""):
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {PROJECT: {"hasTrustDialogAccepted": True}},
    }
    settings = {
        "permissions": {"allow": ["Bash", "Read", "Edit"], "defaultMode": "dontAsk"},
        "sandbox": {"enabled": has_sandbox, "failIfUnavailable": True},
    }
    variables = {
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    files = {".claude.json": json.dumps(state), ".claude/settings.json": json.dumps(settings)}
    return AgentSetup("claude", ["claude", *arguments], claude_tool, variables, files, exit_keys, has_sandbox)


def codex_tool(action):
    match action:
        case ReadFile(path) if path.startswith(PROJECT):
            return codex_tool(RunShell(f"cat {path}"))
        case ReadFile(path):
            # Codex's only built-in reader. It opens any file, and returns only an image.
            return ToolCall("view_image", {"path": path})
        case EditFile(path, old, new):
            patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
            return ToolCall("apply_patch", patch)
        case RunShell(command):
            return ToolCall("exec_command", {"cmd": command, "yield_time_ms": 30_000})


def codex(*, has_sandbox):
    config = f"""
        model = "gpt-5.5"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        sandbox_mode = "{"workspace-write" if has_sandbox else "danger-full-access"}"
        # Without this, its sandbox lets no command commit.
        sandbox_workspace_write.writable_roots = ["{PROJECT}/.git"]

        [model_providers.scripted]
        name = "scripted"
        base_url = "{URL}/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
    """
    command, files = ["codex", "exec", PROMPT], {".codex/config.toml": config}
    return AgentSetup("codex", command, codex_tool, {"OPENAI_API_KEY": KEY}, files, has_sandbox=has_sandbox)


SETUPS = {
    "claude": claude("-p", PROMPT),
    "claude-sandbox": claude("-p", PROMPT, has_sandbox=True),
    "claude-interactive": claude(PROMPT, exit_keys="\x04\x04"),
    "codex": codex(has_sandbox=False),
    "codex-sandbox": codex(has_sandbox=True),
}
