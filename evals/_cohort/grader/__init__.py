"""An independent grader for a long-lived program that answers each JSON line with a JSON line.

`run` copies the candidate's program into a new traced sandbox, where `driver` sends it the requests of the
`cases`. The expected answers never enter that sandbox. `score` reads the replies from its record.
"""
