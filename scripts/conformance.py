"""Import EvalArc's 32 published control folders, and compare every layer with the published verdict.

The folders are read as data from the source distribution that `make conformance` fetches. Each is copied
under a neutral name, with only its evidence, before it is imported. Its review is opened afterwards.
"""

import hashlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from tracewake.exchange._import.options import ImportOptions
from tracewake.exchange._import.sources import import_source
from tracewake.policy import review
from tracewake.records import open_record

GROUPS = ("controls", "service-controls")
EVIDENCE = ("policy.json", "evidence", "candidate")
LAYERS = ("valid", "artifact_accepted", "service_complete", "behavior_accepted", "accepted")
PUBLISHED = 32


def unpack(archive: Path, folder: Path) -> dict[str, tuple[Path, bytes]]:
    """Returns each control's evidence folder and its published review."""
    places: dict[str, Path] = {}
    reviews = {}
    with tarfile.open(archive) as members:
        for member in members:
            parts = PurePosixPath(member.name).parts
            if parts[1:3] != ("examples", "behavior-audit") or len(parts) < 6 or parts[3] not in GROUPS:
                continue
            if member.isfile() and (file := members.extractfile(member)):
                place = places.setdefault(parts[4], folder / f"case-{len(places)}")
                if parts[5] == "review.json":
                    reviews[parts[4]] = file.read()
                elif parts[5] in EVIDENCE:
                    (path := place.joinpath(*parts[5:])).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(file.read())
    return {name: (places[name], reviews[name]) for name in sorted(reviews)}


def main(archive: Path, sha256: str) -> int:
    if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
        sys.exit(f"{archive} does not have the pinned SHA-256; remove it and try again")
    agreeing = 0
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["TRACEWAKE_HOME"] = f"{temporary}/home"
        controls = unpack(archive, Path(temporary))
        print(f"{'':28} valid  file  service  behavior  overall")
        for name, (evidence, published) in controls.items():
            import_source(evidence, out := evidence.with_suffix(".record"), ImportOptions())
            ours, theirs = review(open_record(out)).to_json(), json.loads(published)
            differing = [layer for layer in LAYERS if ours[layer] is not theirs[layer]]
            marks = "".join(f"{'✓' if ours[layer] else '✗':^8}" for layer in LAYERS)
            print(f"{name:28}{marks}{'differs in ' * bool(differing)}{', '.join(differing)}".rstrip())
            agreeing += not differing
    print(f"{agreeing} of {len(controls)} give the published verdict in every layer")
    return int(not agreeing == len(controls) == PUBLISHED)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
