"""install.py AGENT...: install the pinned version of each agent, in a folder of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("AGENTS_FOLDER") or Path(__file__).parents[2] / "build/agents").resolve()

NPM_PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "copilot": "@github/copilot@1.0.102",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
}
PYTHON_PACKAGES = {"aider": "aider-chat==0.86.2", "mini": "mini-swe-agent==2.4.6"}
PACKAGES = NPM_PACKAGES | PYTHON_PACKAGES
GEMINI_NODE_VERSION = 22


def is_installed(agent):
    stamp = FOLDER / agent / "installed"
    return stamp.exists() and stamp.read_text() == PACKAGES[agent]


def program_folders(agent):
    """What to put on PATH for this agent."""
    if agent in PYTHON_PACKAGES:
        return [FOLDER / agent / "bin"]
    own_node = FOLDER / agent / "node/bin"
    node = own_node if own_node.exists() else Path(shutil.which("node")).resolve().parent
    return [FOLDER / agent / "node_modules/.bin", node]


def install(agent):
    folder, package = FOLDER / agent, PACKAGES[agent]
    print(f"Installing {package} in {folder}", flush=True)
    if agent in PYTHON_PACKAGES:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", package)
    else:
        run("npm", "install", "--prefix", folder, "--no-audit", "--no-fund", "--loglevel=error", package)
    if agent == "gemini" and node_version() < GEMINI_NODE_VERSION:
        if not shutil.which("micromamba"):
            sys.exit(
                f"Gemini CLI needs Node {GEMINI_NODE_VERSION}. Put it on PATH, or micromamba to fetch it."
            )
        node = f"nodejs={GEMINI_NODE_VERSION}"
        run("micromamba", "create", "--quiet", "--yes", "-p", folder / "node", "-c", "conda-forge", node)
    (folder / "installed").write_text(package)


def node_version():
    return int(subprocess.check_output(["node", "--print", "parseInt(process.versions.node)"]))


def run(*command):
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is not installed, and the agents need it.")
    subprocess.run(command, check=True)


if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in PACKAGES]:
        sys.exit(f"There is no agent {unknown[0]!r}. There are: {' '.join(PACKAGES)}")
    for name in sys.argv[1:]:
        if not is_installed(name):
            install(name)
