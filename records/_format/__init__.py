"""The stored format, with no I/O: the types (`events`, `model`), the file names (`layout`), and the facts
about Linux that the tracer and the strace importer share. Released records depend on these definitions.
"""
