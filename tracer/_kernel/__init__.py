"""Thin bindings to Linux: ptrace, seccomp, /proc, directory walks, and the syscalls that `os` lacks."""
