"""The observer's view of the file system.

`resolver` finds the file behind a path or an fd, and `resolver_nested` with `mountinfo` does so under a
tracee's own mounts. `inodes` remembers earlier names. `snapshots` and `databases` capture contents, which
`content_filter` keeps, redacts or drops. `membership` and `ps_options` add facts about /proc to events.
"""
