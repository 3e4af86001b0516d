"""The `tracewake` command. `_main` finds the subcommand in `_commands`, and imports only that module.

The other modules hold shared options and output. `main` is the only public name here. The command's
options, output and exit statuses are public too.
"""

from tracewake.cli._main import main

__all__ = ["main"]
