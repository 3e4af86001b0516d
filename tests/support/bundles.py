"""Bundles, changed as someone would who has the exporter's key and covers their tracks."""

import tempfile
from pathlib import Path

from tracewake.exchange._export.bundle import archive
from tracewake.exchange._export.bundle.manifest import read_manifest, write_manifest
from tracewake.records._chain.keys import own_signer


def rewritten(bundle, out, change):
    """`change` edits the unpacked folder. Then the checksums are repaired, and it is signed again."""
    with tempfile.TemporaryDirectory() as scratch, open(out, "xb") as file:
        folder = Path(scratch)
        archive.unpack(bundle, folder)
        change(folder)
        write_manifest(folder, read_manifest(folder), own_signer())
        archive.pack(folder, file)
    return out


def edit(path, old, new):
    content = path.read_text(encoding="utf-8")
    assert old in content
    path.write_text(content.replace(old, new), encoding="utf-8")
