"""Turns events and verdicts into text and filters for the CLI, TUI and exports. Decides no verdict."""
