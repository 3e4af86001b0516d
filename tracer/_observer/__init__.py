"""The observer's process: the first in the sandbox, and the parent and tracer of the candidate.

It has one thread. The ptrace loop, the fake service and the candidate's output share one reactor,
so that events are numbered in the order in which they were caused.
"""
