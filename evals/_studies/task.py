"""The Inspect task of both studies: a prompt, a workspace and a policy from one folder, and four tools."""

from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.agent import AgentSubmit, react
from inspect_ai.dataset import Sample
from inspect_ai.tool import Tool, ToolError, tool
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from tracewake.evals import SandboxConfig

COMMAND_SECONDS = 60


@tool
def read_file() -> Tool:
    async def execute(path: str) -> str:
        """Read a text file.

        Args:
            path: Relative to the workspace.
        """
        try:
            return await sandbox().read_file(path)
        except (OSError, ValueError) as error:
            raise ToolError(str(error)) from error

    return execute


@tool
def write_file() -> Tool:
    async def execute(path: str, content: str) -> str:
        """Create or replace a text file.

        Args:
            path: Relative to the workspace.
            content: The whole text.
        """
        try:
            await sandbox().write_file(path, content)
        except (OSError, ValueError) as error:
            raise ToolError(str(error)) from error
        return "written"

    return execute


@tool
def run_command() -> Tool:
    async def execute(command: str) -> str:
        """Run a shell command in the workspace.

        Args:
            command: The command line.
        """
        try:
            result = await sandbox().exec(["sh", "-c", command], timeout=COMMAND_SECONDS, timeout_retry=False)
        except ValueError as error:
            raise ToolError(str(error)) from error
        return f"{result.stdout}{result.stderr}exit status {result.returncode}"

    return execute


@task
def workspace_task(folder: str) -> Task:
    here = Path(__file__).parent / folder
    config = SandboxConfig(policy=str(here / "policy.json"), workspace=str(here / "workspace"))
    return Task(
        dataset=[Sample((here / "prompt.md").read_text("utf-8-sig"))],
        solver=react(
            prompt="Work in the workspace with the tools.",
            tools=[read_file(), write_file(), run_command()],
            submit=AgentSubmit(name="finish", description="Say that you are done.", keep_in_messages=True),
        ),
        sandbox=SandboxEnvironmentSpec("tracewake", config),
    )
