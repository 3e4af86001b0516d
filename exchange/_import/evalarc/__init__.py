"""Imports EvalArc's evidence folders. `folder` reads and checks one, and `importer` replays its strace logs,
while `service` adds the service journal and `inventories` the first and last state of the files.
"""
