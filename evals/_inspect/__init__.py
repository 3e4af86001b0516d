"""The `tracewake` sandbox for Inspect AI, and its scorer.

A sample is one run for each of its sandboxes (`sample`). Inspect's calls become steps (`sandbox`), its
transcript becomes entries of the chain (`transcript`), and the sealed record's review becomes the score
(`scorer`). All that relies on Inspect's private names is in `internals`.
"""
