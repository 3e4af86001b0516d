"""The widgets around the views, and the base classes of both.

Each base class extends the one before: `LineWidget` (canvas.py) paints lines, `PlayheadWidget` redraws
when the cursor moves, `ScrollingWidget` adds the scrolling keys, and `RowList` is the base of the views.
"""
