"""The seal: a signed log of hash-linked entries (the chain) that covers every other byte of a record.

To audit it, read `entries` (the types), `jsonl` (storage and hashing), `merkle`, `dsse` (signatures),
`writer`, then `verify_entries` and `verify_files`, which produce a `result`. `keys` decides which signers are
trusted. `locate_tampering`, `reader` and `describe` are for display only.

Nothing is imported here, because `dsse` and `keys` load `cryptography`, which is slow to import.
"""
