"""Evidence that was copied, zipped or committed verifies, or says what happened to it."""

import json
import shutil
import zipfile

import pytest

from support.evidence import command, exported
from support.travel import APPLE_DOUBLE, add_strays, through_git
from tracewake.exchange._export.bundle.check import check_bundle
from tracewake.policy import verify


@pytest.fixture
def record(runs, tmp_path):
    return shutil.copytree(runs / "good/clean", tmp_path / "record")


@pytest.fixture
def unpacked(bundle, tmp_path):
    shutil.unpack_archive(bundle, tmp_path / "unpacked")
    return tmp_path / "unpacked"


def zipped_with_top_folder(folder, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := folder.with_suffix(".zip"), "w", compression) as archive:
        for path in (folder, *sorted(folder.rglob("*"))):
            archive.write(path, path.relative_to(folder.parent))
        archive.writestr(f"__MACOSX/._{folder.name}", APPLE_DOUBLE)
    return out


def test_a_record_with_stray_files_verifies_and_names_them(record, tmp_path):
    clean = exported(record, "pack", tmp_path / "clean.twk").read_bytes()
    result = command("verify", add_strays(record))
    assert result.exit_code == 0 and "not used: .DS_Store" in result.stderr
    assert verify(record).review.accepted
    assert exported(record, "pack", tmp_path / "again.twk").read_bytes() == clean
    assert verify(zipped_with_top_folder(record, zipfile.ZIP_STORED)).ok


def test_stray_files_excuse_no_alteration(record):
    content = next((add_strays(record) / "contents").glob("[0-9a-f]" * 64))
    content.write_bytes(content.read_bytes() + b"\r\n")
    (problem,) = verify(record).problems
    assert "does not match its hash" in problem and "line ends" not in problem


def test_a_record_that_was_compressed_again_says_what_to_do(record):
    result = command("verify", zipped_with_top_folder(record))
    assert result.exit_code == 2 and "unzip it" in result.output


@pytest.mark.parametrize("name", ["chain.jsonl", "record.json", "end.json", "seal.json"])
def test_converted_line_ends_are_named_and_not_accepted(record, name):
    (record / name).write_bytes((record / name).read_bytes().replace(b"\n", b"\r\n"))
    found = verify(record)
    assert found.status == "altered" and "line ends" in found.problems[0]


@pytest.mark.live
def test_the_advice_about_git_works(record, tmp_path):
    assert "* -text" in verify(through_git(record, tmp_path / "a", autocrlf=True)).problems[0]
    assert verify(through_git(record, tmp_path / "b", autocrlf=True, attributes="* -text\n")).ok


@pytest.mark.live
def test_a_bundle_verifies_after_git_a_file_manager_and_an_archiver(unpacked, tmp_path):
    copy = add_strays(through_git(unpacked, tmp_path / "git"))
    for path in (copy, zipped_with_top_folder(copy)):
        found = json.loads(command("verify", path, "--json").stdout)
        assert found["status"] == "intact" and found["cases"] == 8
        assert any(".DS_Store" in warning for warning in found["warnings"])
    (copy / "index.html").write_text("All accepted.")
    assert check_bundle(copy).status == "altered"


@pytest.mark.live
def test_a_bundle_with_converted_line_ends_says_so(unpacked, tmp_path):
    found = check_bundle(through_git(unpacked, tmp_path / "git", autocrlf=True))
    assert found.status == "altered" and "line ends" in found.problems[0]


def test_stray_files_in_a_folder_of_records_are_no_cases(runs, bundle, tmp_path):
    copy = add_strays(shutil.copytree(runs, tmp_path / runs.name))
    assert exported(copy, "html", tmp_path / "out.zip").read_bytes() == bundle.read_bytes()
