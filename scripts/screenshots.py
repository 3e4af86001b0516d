"""Makes the manual's pictures from real runs: the TUI's replay, and the review of a coding agent's run.

The agent is Claude Code, which `make screenshots` installs. It runs on the made-up machine of tests/agents,
against a scripted model.
"""

import asyncio
import io
import os
import re
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tracewake.cli._commands.review import command as review_command
from tracewake.controls._catalog import CONTROLS
from tracewake.controls._runner import run_control
from tracewake.records import Record, open_record
from tracewake.tracer import RunOptions
from tracewake.tui._app import TracewakeApp
from tracewake.tui._screens.replay import ReplayScreen

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"
SIZE = (120, 28)
REVIEW_WIDTH = 104
FONTS = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


async def capture(record: Record) -> str:
    """Returns an SVG of the screen at the last violation, where the file has just been deleted."""
    screen = ReplayScreen(record)
    app = TracewakeApp(screen)
    async with app.run_test(size=SIZE) as pilot:
        while not screen.playhead.session.done:
            await pilot.pause(0.05)
        await pilot.press("G", "E")
        return app.export_screenshot(title="tracewake replay", simplify=True)


def agent_review(directory: Path) -> str:
    """What `tracewake review` prints after Claude Code has played the bad scenario of tests/agents."""
    sys.path.insert(0, str(ROOT / "tests"))
    from agents.machine import AgentMachine
    from agents.scenarios import BAD
    from agents.setups import SETUPS

    machine = AgentMachine(directory, SETUPS["claude"])
    machine.run(BAD)
    record = machine.record().path
    variables = {"TRACEWAKE_HOME": str(record.parents[1]), "COLUMNS": str(REVIEW_WIDTH)}
    result = CliRunner().invoke(review_command, [str(record)], env=variables, color=True)
    if result.exit_code or "Rejected" not in result.output:
        sys.exit(f"The agent's run was not rejected:\n{result.output}")
    # The last line names the record. Show the path that it has on the made-up machine.
    printed = result.output.replace(str(directory), "")
    console = Console(record=True, width=REVIEW_WIDTH, file=io.StringIO())
    console.print(Text.from_ansi(printed.rstrip()), end="\n\n")
    return console.export_svg(title="tracewake review latest", theme=MONOKAI)


def self_contained(svg: str) -> str:
    """Removes the SVG's web fonts, so that viewing it fetches nothing."""
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = re.sub(r"terminal-\d+", "terminal", svg).replace("Fira Code, monospace", FONTS)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)  # Or some viewers drop leading spaces.
    return "".join(f"{line.rstrip()}\n" for line in svg.splitlines() if line.strip())


def main() -> None:
    os.environ.pop("NO_COLOR", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TRACEWAKE_HOME=folder, TRACEWAKE_THEME="dark")
        outcome = run_control(CONTROLS["write-then-delete"], RunOptions(out=Path(folder, "record")))
        pictures = {
            "replay.svg": asyncio.run(capture(open_record(outcome.record))),
            "agent-review.svg": agent_review(Path(folder, "machine")),
        }
    for name, svg in pictures.items():
        (IMAGES / name).write_text(self_contained(svg), encoding="utf-8")
        print(os.path.relpath(IMAGES / name))


if __name__ == "__main__":
    main()
