"""Parses strace's text: `log_files` finds the files, `log` merges their lines, `prefix` reads each line's pid
and time, `unfinished` joins split syscalls, and `arguments` parses a syscall.
"""
