"""The folders outside a repository that coding agents and ordinary tools keep for themselves."""

import os
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    commands: tuple[str, ...]
    """The names of its program, and of its package for a launcher such as npx."""
    paths: tuple[str, ...]
    """It may read and write these."""


def _preset(commands: str, paths: str) -> Preset:
    return Preset(tuple(commands.split()), tuple(paths.split()))


PRESETS = {
    "aider": _preset("aider aider-chat", "~/.aider/** ~/.aider.*"),
    "amp": _preset(
        "amp @sourcegraph/amp", "~/.amp/** ~/.config/amp/** ~/.cache/amp/** ~/.local/share/amp/**"
    ),
    "claude": _preset(
        "claude claude-code @anthropic-ai/claude-code",
        """~/.claude/** ~/.claude.json* ~/.claude.lock ~/.config/claude/** ~/.cache/claude/**
        ~/.cache/claude-cli-nodejs/** ~/.local/share/claude/** ~/.local/state/claude/**""",
    ),
    "codex": _preset("codex @openai/codex", "~/.codex/**"),
    "copilot": _preset(
        "copilot @github/copilot", "~/.copilot/** ~/.config/github-copilot/** ~/.cache/copilot/**"
    ),
    "cursor": _preset(
        "cursor-agent",
        """~/.cursor/** ~/.config/cursor/** ~/.cache/cursor-compile-cache/**
        ~/.local/share/cursor-agent/**""",
    ),
    "gemini": _preset("gemini @google/gemini-cli", "~/.gemini/**"),
    "goose": _preset("goose", "~/.config/goose/** ~/.local/share/goose/** ~/.local/state/goose/**"),
    "opencode": _preset(
        "opencode opencode-ai",
        """~/.opencode/** ~/.config/opencode/** ~/.cache/opencode/** ~/.local/share/opencode/**
        ~/.local/state/opencode/**""",
    ),
    "qwen": _preset("qwen @qwen-code/qwen-code", "~/.qwen/**"),
}

TOOL_CACHES = (
    *(
        f"~/.cache/{name}/**"
        for name in """pip uv pypoetry pre-commit black pylint virtualenv matplotlib fontconfig node node-gyp
        yarn pnpm deno typescript go-build golangci-lint ccache sccache composer""".split()
    ),
    *"""~/.npm/** ~/.yarn/berry/** ~/.bun/install/cache/** ~/.local/share/pnpm/store/** ~/.local/state/pnpm/**
    ~/.cargo/registry/** ~/.cargo/git/** ~/.cargo/.*-cache* ~/go/pkg/** ~/.config/go/telemetry/**
    ~/.m2/repository/** ~/.gradle/caches/** ~/.gradle/daemon/**
    ~/.*_history* ~/.lesshs* ~/.local/state/lesshs* ~/.vimin*""".split(),
    # Python caches bytecode beside every module, wherever it is installed.
    "/**/__pycache__",
    "/**/__pycache__/*.pyc*",
)

FOLDER_VARIABLES = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOCACHE": "~/.cache/go-build",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "npm_config_cache": "~/.npm",
    "CLAUDE_CONFIG_DIR": "~/.claude",
    "CODEX_HOME": "~/.codex",
    "DOCKER_CONFIG": "~/.docker",
    "GH_CONFIG_DIR": "~/.config/gh",
    "GNUPGHOME": "~/.gnupg",
    "KUBECONFIG": "~/.kube/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud",
}
"""Each names another place for what is usually there."""

_LAUNCHERS = ("npx", "bunx", "pnpx", "uvx")


def presets_for(command: Sequence[str]) -> list[str]:
    """By the name of the program, or of the package that a launcher is given."""
    name = os.path.basename(command[0]) if command else ""
    if name in _LAUNCHERS:
        package = next((word for word in command[1:] if not word.startswith("-")), "")
        name = package[:1] + package[1:].partition("@")[0]
    return [key for key, preset in PRESETS.items() if name in preset.commands]
