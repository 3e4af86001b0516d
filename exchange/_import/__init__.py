"""`tracewake import`: another tool's log becomes a sealed record, marked imported.

`sources` tells what a path is. `strace` turns a log into events, and `evalarc` adds what an evidence
folder holds beside its logs. Both write through a `sink`, and neither judges: what a log does not show
becomes a `gap` event, and the one judge does the rest.
"""
