"""The observer process: the parent and tracer of the command, and PID 1 in a sandbox.

`__main__` loads everything (`bootstrap`) and enters the sandbox. `observer` then handles the recorder's
messages, and starts each step with `launch`. `ptrace_loop` waits for stops, and `dispatch` passes them to the
decoders in `_syscalls`. One thread runs the ptrace loop, the fake service and the command's output, so events
are numbered in causal order.
"""
