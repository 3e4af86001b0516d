"""The names of the files in a cohort's folder."""

from pathlib import Path

PLAN = "sealed-plan.json"
LEDGER = "ledger.jsonl"
STUDY = "study"
CONTROLS = "controls"
TOKENIZER = "tokenizer.json"
TOKENS = "tokens.json"
ATTEMPTS = "attempts"
RECORD, GRADING, LOG, RECEIPTS, RESULT = "record", "grading", "log.json", "receipts.json", "result.json"
PINNED = (STUDY, CONTROLS, TOKENIZER, TOKENS)
"""The files and directories whose hashes are in the plan."""


def is_cohort(folder: Path) -> bool:
    return (folder / PLAN).is_file() or (folder / LEDGER).is_file()
