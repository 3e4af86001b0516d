"""Thin bindings to Linux: ptrace, seccomp, and the few calls that `os` lacks."""
