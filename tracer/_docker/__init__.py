"""`--isolation docker`: the observer as the first process of a disposable container.

The recorder stays outside with the record and the key, and speaks to the observer on the container's
standard streams. Only the recorder's process imports the Docker SDK, and it never imports python-ptrace.
"""
