"""Teach mode: a list of lessons, and the screen that plays one.

`walk` joins a lesson to its records, and `progress` is where a class stands in it. `narration` and
`panels` turn the two into text, which `screen` and `widgets` only lay out.
"""
