"""Persisted tool effects: what a model's tool calls left in a database, regardless of what was reported.

`inputs` freezes the scripted `cases` or the study's `notes`. `task` has Inspect run them with the `tools` of
a toy artifact registry. `result` joins the transcript (`calls`), the database (`snapshot`) and the record,
and `report` totals the results. `bundle` writes it all to a folder, which `verify` scores again. `forbidden`
and `scorers` check a user's own database.
"""
