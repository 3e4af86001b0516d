"""Whole records: `writer` creates one, `reader` opens one, `recovery` reopens one after a crash, `pack`
stores one in a single file, `discovery` finds them, and `run_control` pauses a live run.
"""
