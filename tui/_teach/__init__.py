"""Teach mode: a list of lessons, and the screen that plays one.

`lesson_events` finds a lesson's scenes in its records, and `progress` tracks the page and the guesses.
`narration` and `panels` turn those into text, which `screen` and `widgets` lay out and `handout` prints.
"""
