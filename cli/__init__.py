"""The `tracewake` command: one thin module for each subcommand, imported only when it is used.

`main` is the only public name here. The command's options, output and exit statuses are public too.
"""

from tracewake.cli._main import main

__all__ = ["main"]
