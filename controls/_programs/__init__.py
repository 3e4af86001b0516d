"""The controls' programs. They are read as text and run in the sandbox, and never imported.

They use the standard library of whichever Python 3 the sandbox has. Each asserts the answer that it
expects from the system, so that a control cannot earn its verdict by breaking.
"""
