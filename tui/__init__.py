"""The terminal UI: replay a record, watch a run, or teach from a lesson.

`_model` knows no widget. A `Session` judges and indexes one record on a thread of its own, and a
`Playhead` is the cursor that all the widgets of that record share. `_widgets` and `_views` draw only the
lines in sight, so no work on the UI's thread grows with the record. `_screens` binds the keys.

Nothing here is public, and nothing here imports the tracer: a run is seen through its growing record.
"""
