"""Planned cohorts: every condition at every seed, sealed before inference, and checkable afterwards.

A user's plan file (`document`) is a *design*. `planning` copies and hashes what it names, rehearses the
task with no model, and signs the *plan*. `runner` has Inspect run each *attempt* once, and writes down
each start and end in the signed *ledger*. `results` works every *outcome* out again from the stored
bytes; it and all that it imports run nothing, and need neither Inspect nor Linux.
"""
