"""An independent grader for a long-lived program that answers JSON lines with JSON lines.

`run` puts the candidate's files, taken from its sealed record, in a new sandbox, where `driver` holds
each conversation. The expected answers never enter it. `score` reads the replies from that sandbox's
record, and runs nothing.
"""
