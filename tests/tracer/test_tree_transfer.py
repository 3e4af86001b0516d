import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracewake.tracer._ipc.tree_transfer import Data, Last, Name, ParcelError, Unpacker

FILE, FOLDER, SYMLINK = stat.S_IFREG | 0o666, stat.S_IFDIR | 0o777, stat.S_IFLNK | 0o777


def unpack(folder, pieces, limit=None):
    """Beside a file that no parcel may reach."""
    (folder / "top").mkdir()
    (outside := folder / "outside").write_text("untouched")
    before = outside.stat()
    unpacker = Unpacker(bytes(folder / "top"), limit)
    try:
        for piece in [*pieces, Last()]:
            unpacker.take(piece)
    finally:
        assert sorted(os.listdir(folder)) == ["outside", "top"]
        assert (outside.stat()[:7], outside.stat().st_mtime_ns) == (before[:7], before.st_mtime_ns)


@pytest.mark.parametrize(
    "pieces",
    [
        [Name(b"../new", FILE)],
        [Name(b"/new", FILE)],
        [Name(b"a", FOLDER), Name(b"a/../../new", FILE)],
        [Name(b"a", SYMLINK, link=b".."), Name(b"a/new", FILE)],
        [Name(b"a", SYMLINK, link=b"../outside"), Name(b"a", FILE), Data(b"x")],
        [Name(b"a", FILE, link=b"../outside")],
        [Name(b"a", SYMLINK, link=b"../outside"), Name(b"b", FILE, link=b"a")],
        [Name(b"a", stat.S_IFCHR | 0o666)],
        [Name(b"a\0", FILE)],
        [Name(b"a", FILE, modified_ns=2**200)],
        [Data(b"for no file")],
        [Name(b"a", FILE), Data(b"x" * 101)],
    ],
)
def test_a_parcel_that_is_not_a_plain_tree_is_refused(tmp_path, pieces):
    with pytest.raises(ParcelError):
        unpack(tmp_path, pieces, limit=100)


paths = st.lists(st.sampled_from([b"a", b"b", b"..", b".", b"", b"outside"]), min_size=1, max_size=3).map(
    b"/".join
)
names = st.builds(Name, paths, st.sampled_from([FILE, FOLDER, SYMLINK]), st.just(0), st.none() | paths)


@settings(max_examples=150)
@given(st.lists(names | st.just(Data(b"x")), max_size=5))
def test_no_series_of_names_reaches_outside(tmp_path_factory, pieces):
    folder = tmp_path_factory.mktemp("parcel")
    try:
        unpack(folder, pieces)
    except ParcelError:
        return
    assert all(os.path.lexists(folder / "top" / os.fsdecode(p.path)) for p in pieces if isinstance(p, Name))
