"""The `tracewake` command. `_start` is the entry point, and `_main` imports one module of `_commands`.

The other modules hold shared options and output. `main` is the only public name here. The command's
options, output and exit statuses are public too.
"""

from tracewake.cli._start import main

__all__ = ["main"]
