"""Other tools' files: logs that become records, and records that become reports.

Nothing here executes anything or needs Linux. It is reached through `tracewake import` and
`tracewake export`, and has no public names.
"""

__all__: list[str] = []
