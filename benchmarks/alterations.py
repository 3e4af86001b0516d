"""Alters fresh copies of genuine records in every way listed, and runs `verify` on each.

It prints the table of docs/guides/seal.md, and exits with 1 unless every genuine record verifies, every
altered copy is caught and located with the signer pinned, and only re-signing passes without a pin.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from _alterations.forgeries import SIGNER, TABLE, Location, NothingToAlterError
from _alterations.genuine import make_all

from support import tracewake
from support.forging import Forgery
from tracewake.policy import verify

MIN_RECORDS = 19


def attempt(edit, record, other, copy, pin):
    """Applies one alteration to a copy of a record, and returns the results to count."""
    shutil.copytree(record, copy)
    try:
        forgery = Forgery(copy)
        locations = edit(forgery, Forgery(other))
        forgery.save()
        pinned, unpinned = verify(copy, signers=[pin]).to_json(), verify(copy)
    except NothingToAlterError:
        return Counter()
    finally:
        shutil.rmtree(copy)
    if resigned := locations == [Location(SIGNER)]:
        located = pinned["status"] == "other_signer"
    else:
        named = all(any(map(location.is_named_by, pinned["faults"])) for location in locations)
        located = named and any(location.is_named_by(pinned["faults"][0]) for location in locations)
    return Counter(
        copies=1,
        caught=int(not pinned["ok"]),
        located=int(located),
        unpinned=int(not unpinned.ok),
        surprises=int(unpinned.ok != resigned),
    )


def is_genuine(record, copy, pin):
    """Whether an unedited copy verifies. If not, every forgery would be caught for the wrong reason."""
    shutil.copytree(record, copy)
    Forgery(copy).save()
    whole = verify(record, signers=[pin]).ok and verify(copy, signers=[pin]).ok
    shutil.rmtree(copy)
    return whole


def main(folder):
    os.environ["TRACEWAKE_HOME"] = str(home := folder / "home")
    sources = make_all(folder / "records", home)
    (pin := folder / "signer.pem").write_text(tracewake("key").stdout)
    records = [record for found in sources.values() for record in found]
    genuine = sum(is_genuine(record, folder / "copy", pin) for record in records)
    counts = "; ".join(f"{len(found)} {source}" for source, found in sources.items())
    print(f"{genuine} of {len(records)} genuine records verify ({counts}).\n")
    print("| # | Alteration | `verify` points at | Copies | Caught | Located | Caught without a pin |")
    print("|---|---|---|---|---|---|---|")
    total, untried = Counter(), 0
    for number, (name, points_at, edit) in enumerate(TABLE, 1):
        row = Counter()
        for record in records:
            other = next(found for found in sources["traced"] if found != record)
            row += attempt(edit, record, other, folder / "copy", pin)
        print(f"| {number} | {name} | {points_at} | {cells(row)} |")
        total += row
        untried += not row["copies"]
    print(f"| | **All** | | {cells(total)} |\n")
    targets = {
        f"at least {MIN_RECORDS} genuine records, and all verify": genuine == len(records) >= MIN_RECORDS,
        "every alteration was applied": not untried,
        "pinned: all caught and located": total["copies"] == total["caught"] == total["located"],
        "not pinned: re-signing gets through, and nothing else": not total["surprises"],
    }
    for target, holds in targets.items():
        print(f"{'holds' if holds else 'FAILS'}: {target}")
    return int(not all(targets.values()))


def cells(row):
    return " | ".join(str(row[column]) for column in ("copies", "caught", "located", "unpinned"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
