"""Persisted tool effects: what a model's tool calls left in a database, whatever anybody says of them.

`inputs` freezes the scripted `cases` or the study's `notes`. `task` has Inspect run them with the
registry's `tools`. `calls` reads the transcript and `snapshot` the database, and `report` joins the two
with the record. `bundle` writes all that to a folder, and `verify` computes it again from there.
`forbidden` and `scorers` do the like for a user's own database.
"""
