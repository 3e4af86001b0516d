"""`--isolation docker`: runs the observer as PID 1 of a disposable container.

The recorder stays outside with the record and the key, and talks to the observer over the container's stdin
and stdout (`connection`). `endpoint`, `transport` and `engine` reach the Docker engine; `image` and
`build_context` build the image. The Docker SDK and python-ptrace are never loaded in the same process.
"""
