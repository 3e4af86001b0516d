import json
import stat
import struct
import zipfile

import pytest

from support import tracewake
from support.sealed import files_of
from tracewake.flight import Flight
from tracewake.policy import verify
from tracewake.records import RecordError, open_record
from tracewake.records._record import pack as _pack
from tracewake.records._record.pack import export


def archive(path, members, **options):
    with zipfile.ZipFile(path, "w", **options) as file:
        for member, content in members:
            file.writestr(member, content)
    return path


def test_every_reading_command_says_the_same_of_a_pack(genuine, tmp_path):
    pack = tmp_path / "r.twk"
    assert tracewake("export", genuine, "--format", "pack", "--out", pack).returncode == 0
    for command, *rest in (("verify", "--json"), ("events", "--json"), ("cat", "copy")):
        packed, plain = tracewake(command, pack, *rest), tracewake(command, genuine, *rest)
        assert (packed.returncode, packed.stdout) == (0, plain.stdout)
    assert json.loads(tracewake("review", pack, "--json").stdout)["accepted"]
    assert tracewake("import", pack, "--out", tmp_path / "back").returncode == 0
    assert files_of(tmp_path / "back") == files_of(genuine)


def test_packing_is_reproducible_and_never_overwrites(genuine, tmp_path):
    for name in "ab":
        export(open_record(genuine), tmp_path / name)
    with pytest.raises(RecordError, match="already exists"):
        export(open_record(genuine), tmp_path / "a", attachments=False)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_growing_record_or_a_place_inside_it_is_refused(tmp_path):
    with Flight(out=tmp_path / "record") as flight, pytest.raises(RecordError, match="still being written"):
        export(open_record(flight.path), tmp_path / "pack")
    with pytest.raises(RecordError, match="inside the record"):
        export(open_record(flight.path), flight.path / "pack")
    assert verify(flight.path).ok


def test_packing_does_not_launder_a_stray_file(copy, tmp_path):
    (copy / "stray").touch()
    export(open_record(copy), tmp_path / "pack")
    assert verify(tmp_path / "pack").status == "altered"


def test_an_archive_from_another_tool_is_judged_by_its_files(genuine, tmp_path):
    files = files_of(genuine)
    assert verify(archive(tmp_path / "same", files.items())).ok
    assert not verify(archive(tmp_path / "edited", (files | {"policy.json": b'{"version": 1}'}).items())).ok


def link():
    member = zipfile.ZipInfo("events.tws")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *(
            ([(name, "x")], "no plain name")
            for name in ("../x", "contents/../../x", "/x", "a\\b", "contents/..")
        ),
        ([(link(), "/etc/hostname")], "link or a special file"),
        ([("end.json", "a"), ("end.json", "b")], "two members"),
        ([("record.json", bytes((4 << 20) + 1))], "past the limit"),
        ([("contents/" + "0" * 64, bytes((16 << 20) + 1))], "past the limit"),
        ([("events.tws", bytes(1 << 20))], "compressed"),
    ],
)
def test_a_hostile_archive_is_refused_and_nothing_is_written(tmp_path, members, cause):
    squeezed = cause in ("past the limit", "compressed")
    pack = archive(
        tmp_path / "pack", members, compression=zipfile.ZIP_DEFLATED if squeezed else zipfile.ZIP_STORED
    )
    with pytest.raises(RecordError, match=cause):
        export(open_record(pack), tmp_path / "deep" / "out", packed=False)
    assert list(tmp_path.iterdir()) == [pack]


def test_a_huge_index_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "pack", "wb") as file:
        file.seek(size := 1 << 30)
        file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 1, 1, size, 0, 0))
    result = tracewake("verify", tmp_path / "pack")
    assert result.returncode == 2 and "bytes of index is past the limit" in result.stderr


def test_too_many_members_are_refused(genuine, tmp_path, monkeypatch):
    export(open_record(genuine), tmp_path / "pack")
    monkeypatch.setattr(_pack, "MAX_MEMBERS", 3)
    with pytest.raises(RecordError, match="members is past the limit"):
        open_record(tmp_path / "pack")
