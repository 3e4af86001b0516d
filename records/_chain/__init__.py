"""The seal: a log of hash-linked entries that commits to every other byte of a record, and is signed.

To audit it, read in this order: `entries` (what is said), `log` (how it is stored and hashed),
`merkle`, `envelope` (what is signed), `writer`, and `check` with `files` (the verifier). `keys` says
whom to trust. `locate`, `view` and `words` only explain, and decide nothing.

Nothing is imported here, because `envelope` and `keys` load a large library.
"""
