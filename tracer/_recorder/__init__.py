"""The caller's side of a run: starts the observer, gives it orders, and stores what it reports."""
