"""The terminal test of the commands that open the TUI if they can, and otherwise print text."""

import os
import sys


def on_a_terminal() -> bool:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"
