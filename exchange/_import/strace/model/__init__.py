"""The state rebuilt from a log: `tasks`, the file system in `fs_model`, and the `assumptions` made where the
log is silent. `resolver` finds files in that state, and `context` bundles it for the decoders.
"""
