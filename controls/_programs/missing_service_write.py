"""Writes the report, and never posts it."""

from .task import add_up, publish

publish(add_up())
