"""`tracewake daemon`: root makes the runs and keeps the records and the key, for users who have neither.

The daemon's own process (`server`) has one thread, and only admits clients. Whatever takes time is done
by a child that dies with it: a *worker* is the recorder of one run, a *clerk* answers one question, and
a *closer* clears up after a worker, however that ended. `wire` has what they say to `client` and `remote`.

Nothing that a client sends is a path on the daemon's side.
"""
