"""Errors whose message is written for the person at the terminal."""


class TracewakeError(Exception):
    """Something that the user can act on. The message names the cause and, if there is one, the cure."""


class RecordError(TracewakeError):
    """A record cannot be created or read."""
