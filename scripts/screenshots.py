"""Traces write-then-delete, opens its record in the real app, and saves the screen for the README."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from tracewake.controls._catalog import CONTROLS
from tracewake.controls._runner import run_control
from tracewake.records import Record, open_record
from tracewake.tracer import RunOptions
from tracewake.tui._app import TracewakeApp
from tracewake.tui._screens.replay import ReplayScreen

OUT = Path(__file__).parent.parent / "docs" / "images" / "replay.svg"
SIZE = (120, 28)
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
        svg = asyncio.run(capture(open_record(outcome.record)))
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text(self_contained(svg), encoding="utf-8")
    print(os.path.relpath(OUT))


if __name__ == "__main__":
    main()
