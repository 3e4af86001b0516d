"""Sets up the place where the command runs.

`namespace`, `container` and `host` are the three isolation modes. The observer calls the `enter` of one,
which returns a `SandboxContext`. The other modules build the sandbox, fill it and watch its limits.
"""
