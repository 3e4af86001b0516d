"""The terminal UI: replay a record, watch a live run, or teach from a lesson.

`_model` holds the state and has no widgets. Its `ReviewSession` judges and indexes one record on a
background thread, and its `Playhead` is the cursor that all widgets of that record share. `_widgets`
and `_views` draw only the visible lines, so no work on the UI thread grows with the record. `_screens`
lays them out and binds the keys, `_teach` plays lessons, and `_launch` is what the commands call.

To add a view (a tab beside Events and Processes), follow `_views/processes.py`:

1. In a new module of `_views`, subclass `NumberedRows`. Set `TITLE` and `EMPTY`, and define `count`,
   `seq_of`, `row` and `describe`. If the rows cannot be counted cheaply, subclass `RowList` instead.
2. Build text with `_widgets.styles`, which escapes it: a record's text must never be parsed as markup.
3. If the view needs an index of the events, put it in `_model` and feed it in `ReviewSession._index`.
4. Add the class to `_VIEWS` in `_screens/replay.py`, which gives it a tab, keys and the detail pane.
5. Test it with key presses, as tests/tui/test_replay.py does. The new tab changes the stored screens;
   renew them with `pytest tests/tui --snapshot-update`.

Nothing here is public, and nothing here imports the tracer: a live run is read from its growing record.
"""
