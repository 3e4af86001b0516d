"""The `tracewake` sandbox for Inspect AI, and its scorer.

A `sample` has one traced run per sandbox. Inspect's calls to the `sandbox` become steps, its `transcript`
becomes chain entries, and the review of the sealed record becomes the score (`scorer`). `agent_text` detects
a scorer running the agent's code. Every use of Inspect's private names is in `internals`.
"""
