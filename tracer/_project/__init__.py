"""Finds, on the caller's side, what a project needs from outside its folder, and what must stay out.

The caller's variables and home are trusted. The workspace is not: a path that one of its files names is shown
only if what lies there proves to be a Python installation, or a repository that names the workspace in turn.
"""
