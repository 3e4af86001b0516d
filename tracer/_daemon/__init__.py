"""`tracewake daemon`: a root process that makes runs for other users, and keeps the records and the key.

The main process (`server`) has one thread, and only admits and queues clients. Slow work is done by children
that die with it (`supervisor`): a `worker` records one run, `cleanup` follows it however it ended, a
`request_handler` answers one query, and `retention` deletes old records. The caller's side is `client` and
`remote_session`, and `messages` is the protocol. The daemon never opens a path that a client sends.
"""
