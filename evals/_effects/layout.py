"""The names in a bundle. docs/guides/effects.md describes each file."""

INPUTS = "inputs.json"
SOURCES = "sources"
COMPOSE = "compose.yaml"
LOG = "log.json"
SNAPSHOTS = "snapshots"
REPLACEMENTS = "replacements.json"
REPORT = "report.json"
CHECKSUMS = "SHA256SUMS"

SCORER = "persisted"
INPUTS_KEY = "inputs_sha256"
"""In the log's metadata."""

MAX_FILE_BYTES = 256 << 20
MAX_FILES = 20_000


def snapshot(trial: str) -> str:
    return f"{SNAPSHOTS}/{trial}.db"


def record(trial: str) -> str:
    return f"records/{trial}"
