"""Drives the real app with Textual's pilot, from a plain test, and reads its screen as text."""

import asyncio
import contextvars
import re
import time
from contextlib import contextmanager

from textual import events

from tracewake.tui._app import TracewakeApp


class Driver:
    def __init__(self, run, app, pilot):
        self._run, self.app, self.pilot = run, app, pilot

    @property
    def lines(self):
        async def read():
            return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

        return self._run(read())

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def seq(self):
        return self.app.screen.playhead.seq

    @property
    def detail(self):
        return self.region("DetailPane")

    @property
    def panes(self):
        """What the five boxes say."""
        return [part.strip() for part in re.split("[│┃]", self.lines[2]) if part.strip()]

    def region(self, selector):
        """The words inside one widget, on one line."""
        x, y, width, height = self.app.screen.query_one(selector).content_region
        return " ".join(" ".join(line[x : x + width] for line in self.lines[y : y + height]).split())

    def press(self, *keys, settle=True):
        for key in keys:
            # The pilot's own `press` waits for the whole process to go idle, which takes long under load.
            self._run(self._press(key))
        if settle:
            self.settle()

    def burst(self, *keys):
        """Keys that arrive in one read, as over a slow link."""
        self.call(lambda: [self.app.post_message(events.Key(key, None)) for key in keys])

    async def _press(self, key):
        self.app.post_message(events.Key("space", " ") if key in (" ", "space") else events.Key(key, None))
        await self.pilot.pause(0)
        await self.pilot.pause(0)

    def enter(self, key, text, **options):
        """Open a prompt, and answer it."""
        self.press(key, settle=False)
        self.press("ctrl+u", settle=False)
        self.app.post_message(events.Paste(text))
        self.press("enter", **options)

    def click(self, text, row=None):
        """On the first place where this text shows."""
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line and row in (None, y))
        self._run(self.pilot.click(offset=(line.index(text), y)))
        self.settle()

    def call(self, function, *arguments):
        async def call():
            return function(*arguments)

        result = self._run(call())
        self.settle()
        return result

    def wait(self, condition, seconds=60):
        """`condition` is a function, or text that must come to show."""
        deadline = time.monotonic() + seconds
        while not (condition in self.text if isinstance(condition, str) else condition()):
            assert time.monotonic() < deadline, f"it never happened: {condition}\n{self.text}"
            self._run(self.pilot.pause(0.02))

    def settle(self):
        """Until the background has nothing left to do, and the screen shows what it found."""

        async def tick():
            await self.pilot.pause(0)
            if hasattr(self.app.screen, "tick"):
                self.app.screen.tick()
            await self.pilot.pause(0)

        while self.app.is_running and self.app.return_code is None:
            self.wait(lambda: _is_idle(self.app.screen))
            computed = _computed_values(self.app.screen)
            self._run(tick())
            # Drawing can ask for more, and that can be ready just after the drawing has ended.
            if _is_idle(self.app.screen) and _computed_values(self.app.screen) == computed:
                return


def _computed_values(screen):
    return [(it.lookups.revision, it.previews.revision) for it in getattr(screen, "playheads", ())]


def _is_idle(screen):
    works = [getattr(screen, "comparison", None), getattr(screen, "record_list", None)]
    for playhead in getattr(screen, "playheads", ()):
        if playhead.lookups.busy or playhead.previews.busy:
            return False
        if not playhead.record.growing:
            works += [playhead.session, playhead.baseline, playhead.filter, playhead.search]
            works += [playhead.text_search, playhead._output]
    return all(work.done for work in works if work)


@contextmanager
def drive(screen, size=(80, 24), *, settle=True):
    app, context = TracewakeApp(screen), contextvars.copy_context()
    with asyncio.Runner() as runner:

        def run(coroutine):
            return runner.run(coroutine, context=context)

        running = app.run_test(size=size, notifications=True)
        driver = Driver(run, app, run(running.__aenter__()))
        try:
            if settle:
                driver.settle()
            yield driver
        finally:
            run(running.__aexit__(None, None, None))
