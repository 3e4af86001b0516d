"""The decoders. `table` maps each syscall to one, and each is called with a `syscall.LoggedSyscall`."""
