"""`tracewake export`: writes records in formats for people and other tools, and runs nothing.

`source` opens a record or a folder as a `study`, and judges each case again. `formats` passes the verdicts to
`jsonl`, `junit`, `chrome`, `attestation` or the HTML `bundle`.
"""
