"""What callers use: `Run`, its variants for the command line and for harnesses, and `doctor`.

Every step goes through a `StepExecutor`, which talks to a `Session` in this process or on a daemon.
"""
