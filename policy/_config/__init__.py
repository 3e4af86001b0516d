"""What a policy says. `loader` builds a `Policy`; most other modules are built-in lists of paths."""
