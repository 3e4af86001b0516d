"""The directories outside a repository where coding agents and common tools keep their own state."""

from collections.abc import Sequence

from msgspec import Struct

from tracewake.policy._config.launchers import launched_program


class AgentPreset(Struct, frozen=True):
    commands: tuple[str, ...]
    """The names of the agent's program, and of its package or module as given to a launcher such as npx."""
    paths: tuple[str, ...]
    """What the agent may read and write. None may be on PATH, or be another program's start-up file."""
    sign_ins: tuple[str, ...]
    """The files among `paths` that hold the agent's tokens. They count as credentials for other commands."""


def _preset(commands: str, paths: str, sign_ins: str) -> AgentPreset:
    return AgentPreset(tuple(commands.split()), tuple(paths.split()), tuple(sign_ins.split()))


def _xdg_folders(name: str) -> str:
    return " ".join(f"~/{base}/{name}/**" for base in (".config", ".cache", ".local/share", ".local/state"))


PRESETS = {
    "aider": _preset("aider aider-chat aider.main", "~/.aider/** ~/.aider.*", "~/.aider/oauth-keys.env"),
    "amp": _preset(
        "amp @ampcode/cli @sourcegraph/amp",
        f"~/.amp/** {_xdg_folders('amp')}",
        "~/.local/share/amp/secrets.json",
    ),
    # Claude Code adds its own files to git's global ignore list, and its first interactive start
    # registers its handler for claude-cli:// links, which takes a desktop file and a line in mimeapps.list.
    "claude": _preset(
        "claude claude-code @anthropic-ai/claude-code",
        f"""~/.claude/** ~/.claude.json* ~/.claude.lock {_xdg_folders("claude")} ~/.cache/claude-cli-nodejs/**
        ~/.config/anthropic/** /run/user/*/cc-socks/** ~/.config/git/ignore
        ~/.local/share/applications/claude-code-url-handler.desktop ~/.config/mimeapps.list*""",
        "~/.claude/.credentials.json ~/.config/anthropic/credentials/**",
    ),
    "cline": _preset("cline", "~/.cline/**", "~/.cline/data/settings/providers.json"),
    "codex": _preset("codex @openai/codex", "~/.codex/**", "~/.codex/auth.json ~/.codex/.credentials.json"),
    "copilot": _preset(
        "copilot @github/copilot",
        """~/.copilot/** ~/.config/github-copilot/** ~/.cache/copilot/**
        ~/.cache/Microsoft/DeveloperTools/deviceid""",
        "~/.copilot/config.json ~/.config/github-copilot/**",
    ),
    "crush": _preset("crush @charmland/crush", _xdg_folders("crush"), "~/.local/share/crush/crush.json"),
    # Cursor's command is `agent`, a name that many programs have. It is a symlink to cursor-agent.
    "cursor": _preset(
        "cursor-agent",
        """~/.cursor/** ~/.config/cursor/** ~/.cache/cursor-compile-cache/**
        ~/.local/share/cursor-agent/**""",
        "~/.config/cursor/auth.json",
    ),
    "droid": _preset("droid", "~/.factory/**", "~/.factory/auth.*"),
    "gemini": _preset(
        "gemini @google/gemini-cli",
        "~/.gemini/**",
        "~/.gemini/oauth_creds.json ~/.gemini/gemini-credentials.json ~/.gemini/mcp-oauth-tokens.json",
    ),
    "goose": _preset("goose", _xdg_folders("goose"), "~/.config/goose/secrets.yaml"),
    "kilo": _preset("kilo kilocode @kilocode/cli", _xdg_folders("kilo"), "~/.local/share/kilo/*auth.json"),
    "mini-swe-agent": _preset(
        "mini mini-extra mini-e mini-swe-agent minisweagent minisweagent.run.mini",
        "~/.config/mini-swe-agent/**",
        "~/.config/mini-swe-agent/.env",
    ),
    # opencode's installer puts ~/.opencode/bin on PATH, where any other file could stand in for a program.
    "opencode": _preset(
        "opencode opencode-ai",
        f"~/.opencode/[!b]*/** ~/.opencode/bun.lock* ~/.opencode/bin/opencode {_xdg_folders('opencode')}",
        "~/.local/share/opencode/*auth.json",
    ),
    "pi": _preset(
        "pi @earendil-works/pi-coding-agent @mariozechner/pi-coding-agent",
        "~/.pi/agent/**",
        "~/.pi/agent/auth.json",
    ),
    "qwen": _preset("qwen @qwen-code/qwen-code", "~/.qwen/**", "~/.qwen/oauth_creds.json"),
    "vibe": _preset("vibe mistral-vibe", "~/.vibe/**", "~/.vibe/.env"),
}

STATE_IN_WORKSPACE = (".aider.*.history*", ".aider.tags.cache*/**")
TEMPORARY_STATE = ("/tmp/claude-*/**", "/tmp/node-compile-cache/**", "/tmp/codex-*/**", "/tmp/opencode/**")
"""What agents keep from one session to the next in a repository and in /tmp, where they may write anyway."""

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
    # What `uvx` and `pipx run` write at each start. The tools that are installed there are not granted.
    *(f"~/.local/share/uv/tools/{name}" for name in (".lock", ".gitignore", ".tmp*")),
    *"~/.cache/pipx/** ~/.local/state/pipx/log/** ~/.local/share/pipx/py/CACHEDIR.TAG".split(),
    # Python caches bytecode beside every module, wherever it is installed.
    "/**/__pycache__",
    "/**/__pycache__/*.pyc*",
    # A program that only reads a desktop setting makes this flag file. The settings are in ~/.config/dconf.
    "~/.cache/dconf/user",
    "/run/user/*/dconf/user",
)

_AGENT_VARIABLES = {
    "ANTHROPIC_CONFIG_DIR": "~/.config/anthropic",
    "CLAUDE_CONFIG_DIR": "~/.claude",
    "CLINE_DIR": "~/.cline",
    "CLINE_DATA_DIR": "~/.cline/data",
    "CODEX_HOME": "~/.codex",
    "CODEX_SQLITE_HOME": "~/.codex",
    "COPILOT_HOME": "~/.copilot",
    "COPILOT_CACHE_HOME": "~/.cache/copilot",
    "CRUSH_GLOBAL_CONFIG": "~/.config/crush",
    "CRUSH_GLOBAL_DATA": "~/.local/share/crush",
    "CURSOR_CONFIG_DIR": "~/.cursor",
    "GEMINI_CLI_HOME/.gemini": "~/.gemini",
    "GOOSE_PATH_ROOT/config": "~/.config/goose",
    "GOOSE_PATH_ROOT/data": "~/.local/share/goose",
    "GOOSE_PATH_ROOT/state": "~/.local/state/goose",
    "MSWEA_GLOBAL_CONFIG_DIR": "~/.config/mini-swe-agent",
    "OPENCODE_CONFIG_DIR": "~/.config/opencode",
    "PI_CODING_AGENT_DIR": "~/.pi/agent",
    "QWEN_HOME": "~/.qwen",
    "QWEN_RUNTIME_DIR": "~/.qwen",
    "VIBE_HOME": "~/.vibe",
}

FOLDER_VARIABLES = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "XDG_RUNTIME_DIR": "/run/user/*",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOCACHE": "~/.cache/go-build",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "npm_config_cache": "~/.npm",
    **_AGENT_VARIABLES,
    "DOCKER_CONFIG": "~/.docker",
    "GH_CONFIG_DIR": "~/.config/gh",
    "GNUPGHOME": "~/.gnupg",
    "KUBECONFIG": "~/.kube/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud",
}
"""Environment variables that relocate a default path. `NAME/sub` means that it moves to `$NAME/sub`."""


def presets_for(command: Sequence[str]) -> list[str]:
    """Return the keys of the presets for the agent that this command starts."""
    names = launched_program(command).names
    return [key for key, preset in PRESETS.items() if not names.isdisjoint(preset.commands)]


def agent_variables_in(command: Sequence[str]) -> dict[str, str]:
    """Return the variables set in the command that relocate an agent's state: `env CODEX_HOME=/a codex`."""
    known = {name.partition("/")[0] for name in _AGENT_VARIABLES}
    return {name: value for name, value in launched_program(command).variables.items() if name in known}
