"""Turns system calls into events.

`table.py` has one row for each call. A row's decoder is run when the call is entered. It returns
None if the rest is of no interest, which saves a stop, or else a function that takes the result.
"""
