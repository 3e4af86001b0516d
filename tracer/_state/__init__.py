"""The observer's in-memory state: the tracees, the files that they use, and the events not yet sent."""
