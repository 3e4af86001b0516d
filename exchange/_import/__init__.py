"""`tracewake import`: turns another tool's log into a sealed record that is marked as imported.

`sources` detects the format. `strace` turns a log into events, and `evalarc` adds what an evidence folder
holds beside its logs. Both write through `event_writer`, and neither judges: whatever a log does not show
becomes a `gap` event, and `tracewake.policy` judges the record like any other.
"""
