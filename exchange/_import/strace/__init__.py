"""Turns a strace log into events. Each subpackage imports only those listed before it.

- `parse`: strace's text to whole syscalls, in order.
- `model`: the processes, fds and file system that the log has shown so far.
- `syscalls`: the decoders, which update the model and write events.
- `checks`: signs that the log was recorded with a filter.

`importer` reads the log's start with `prescan`, and then `replay` passes each syscall to its decoder. A
decoder that lacks a fact raises `NotInLogError`, which becomes a gap.
"""
