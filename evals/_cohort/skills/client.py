"""Loads skills from the MCP server, and checks each payload against the hash in the plan."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import TextContent

from tracewake.evals._cohort import files
from tracewake.evals._cohort.plan import CohortError, PinnedSkill
from tracewake.evals._cohort.skills.bundle import SkillReceipt

_TOOL = "open_skill"
_TIMEOUT_SECONDS = 120

Loader = Callable[[PinnedSkill], Awaitable[SkillReceipt]]


@asynccontextmanager
async def skill_server(cohort: Path) -> AsyncIterator[Loader]:
    """Starts the skill server. It gets no API keys: the MCP SDK passes on only a few basic variables."""
    args = ["-P", "-m", f"{__package__}.server", str(cohort)]
    env = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
    command = StdioServerParameters(command=sys.executable, args=args, env=env)
    transport = stdio_client(command, errlog=sys.__stderr__ or sys.stderr)
    async with Client(transport, read_timeout_seconds=_TIMEOUT_SECONDS) as client:

        async def load(skill: PinnedSkill) -> SkillReceipt:
            arguments = {"bundle_sha256": skill.bundle_sha256}
            try:
                result = await client.call_tool(_TOOL, arguments)
            except MCPError as error:
                raise CohortError(f"the skill server failed: {error}") from error
            text = "".join(part.text for part in result.content if isinstance(part, TextContent))
            if result.is_error:
                raise CohortError(f"the skill server refused: {text}")
            if files.digest(text) != skill.payload_sha256:
                raise CohortError(f"the skill server gave another payload than was pinned for {skill.name}")
            server = f"{client.server_info.name} {client.server_info.version}" if client.server_info else ""
            version = client.protocol_version
            return SkillReceipt(
                server=server, protocol_version=version, tool=_TOOL, arguments=arguments, payload=text
            )

        yield load
