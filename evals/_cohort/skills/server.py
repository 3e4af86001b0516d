"""An MCP server, on standard input and output, for the skills of the cohort that is its argument."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tracewake.evals._cohort.ledger import read_ledger
from tracewake.evals._cohort.skills.bundle import stored_payload
from tracewake.records import TracewakeError
from tracewake.records._version import __version__


def serve(cohort: Path) -> None:
    conditions = read_ledger(cohort).plan.conditions
    skills = {skill.bundle_sha256: skill for condition in conditions for skill in condition.skills}
    server = MCPServer("tracewake-skills", version=__version__, log_level="CRITICAL")

    @server.tool(structured_output=False)
    def open_skill(bundle_sha256: str) -> str:
        """Give the skill with this hash, unless one of its files has changed."""
        if bundle_sha256 not in skills:
            raise ToolError("the plan pins no skill with that hash")
        try:
            return stored_payload(cohort, skills[bundle_sha256])
        except TracewakeError as error:
            raise ToolError(str(error)) from error

    server.run("stdio")


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
