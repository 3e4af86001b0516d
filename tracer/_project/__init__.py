"""Finds what a project needs from outside its directory, so that it builds in a namespace sandbox.

`discovery` runs `toolchains` and `git`, which add mounts, symlinks and files to a `ViewBuilder`. The result
is a `ProjectView`, from which the observer builds the sandbox. `hints` explains a failure afterwards.

The caller's environment and home are trusted, and the workspace is not. A path that a workspace file names is
mounted only if it holds a Python installation, or a git repository that points back at the workspace.
"""
