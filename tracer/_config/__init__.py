"""A run's settings, as plain data.

The caller's `RunOptions` are resolved into a `RunSpec`, which a daemon accepts from its clients, and into
`SandboxSettings`, which name local paths. An `IsolationMode` says what differs between the modes.
"""
