"""The screens, which lay out the widgets and bind the keys.

`PlayerScreen` has the keys that move through a record. `ReplayScreen` (one record), its subclass
`LiveScreen`, and `CompareScreen` (two records) build on it. `FolderScreen` lists records and opens them.
"""
