"""One module for each subcommand. `--help` imports them all, so each imports its work only when run."""
