"""Cohorts: every condition run at every seed, under a plan that is signed before any model is called.

`document` parses the user's plan file. `planning` copies and hashes the files that it names, does a `dry_run`
with no model, and signs the sealed `plan`. `runner` has Inspect run each attempt once (`attempts`), and logs
each start and end in the signed, append-only `ledger`. `results` recomputes each `outcome` from the stored
files; it executes nothing, and needs neither Inspect nor Linux.
"""
