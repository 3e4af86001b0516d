"""An export holds the contents of the files that the run read or changed, and of those that are judged."""

import zipfile

import pytest

from support import shell, trace
from support.evidence import command

FILES = {name: f"text of {name}" for name in ("untouched", "listed", "read", "changed", "judged")}
POLICY = {
    "version": 1,
    "read": ["**"],
    "write": ["**"],
    "canaries": [{"text": "planted", "never_in": "judged"}],
}


@pytest.mark.parametrize("steps", [["pack"], ["html"], ["pack --with-untouched", "html"]])
def test_untouched_contents_are_exported_only_on_request(tmp_path, steps):
    script = "ls -l listed; cat read > /dev/null; echo >> changed"
    source = trace(tmp_path, shell(script), policy=POLICY, files=FILES).record.path
    for step in steps[:-1]:
        assert command("export", source, "--format", *step.split(), "--out", tmp_path / "a").exit_code == 0
        source = tmp_path / "a"
    for flags, left_out in ([], {"untouched", "listed"}), (["--with-untouched"], set()):
        out = tmp_path / f"out{len(flags)}"
        assert command("export", source, "--format", steps[-1], "--out", out, *flags).exit_code == 0
        with zipfile.ZipFile(out) as archive:
            stored = b"".join(map(archive.read, archive.namelist()))
        assert {name for name, text in FILES.items() if text.encode() not in stored} == left_out
        verified = command("verify", out)
        assert verified.exit_code == 0 and "accepted" in verified.stdout


def test_an_export_does_not_hide_an_altered_content_by_leaving_it_out(tmp_path):
    record = trace(tmp_path, ["true"], policy=POLICY, files={"untouched": "text"}).record.path
    next((record / "contents").iterdir()).write_text("other")
    assert command("export", record, "--out", tmp_path / "pack").exit_code == 0
    assert command("verify", tmp_path / "pack").exit_code == 1
