import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracewake.tracer._ipc.tree_transfer import (
    EntryData,
    EntryHeader,
    TreeEnd,
    TreeTransferError,
    TreeUnpacker,
)

FILE, FOLDER, SYMLINK = stat.S_IFREG | 0o666, stat.S_IFDIR | 0o777, stat.S_IFLNK | 0o777


def unpack(folder, pieces, limit=None):
    """Beside a file that no transferred tree may reach."""
    (folder / "top").mkdir()
    (outside := folder / "outside").write_text("untouched")
    before = outside.stat()
    unpacker = TreeUnpacker(bytes(folder / "top"), limit)
    try:
        for piece in [*pieces, TreeEnd()]:
            unpacker.take(piece)
    finally:
        assert sorted(os.listdir(folder)) == ["outside", "top"]
        assert (outside.stat()[:7], outside.stat().st_mtime_ns) == (before[:7], before.st_mtime_ns)


@pytest.mark.parametrize(
    "pieces",
    [
        [EntryHeader(b"../new", FILE)],
        [EntryHeader(b"/new", FILE)],
        [EntryHeader(b"a", FOLDER), EntryHeader(b"a/../../new", FILE)],
        [EntryHeader(b"a", SYMLINK, link=b".."), EntryHeader(b"a/new", FILE)],
        [EntryHeader(b"a", SYMLINK, link=b"../outside"), EntryHeader(b"a", FILE), EntryData(b"x")],
        [EntryHeader(b"a", FILE, link=b"../outside")],
        [EntryHeader(b"a", SYMLINK, link=b"../outside"), EntryHeader(b"b", FILE, link=b"a")],
        [EntryHeader(b"a", stat.S_IFCHR | 0o666)],
        [EntryHeader(b"a\0", FILE)],
        [EntryHeader(b"a", FILE, modified_ns=2**200)],
        [EntryData(b"for no file")],
        [EntryHeader(b"a", FILE), EntryData(b"x" * 101)],
    ],
)
def test_a_parcel_that_is_not_a_plain_tree_is_refused(tmp_path, pieces):
    with pytest.raises(TreeTransferError):
        unpack(tmp_path, pieces, limit=100)


paths = st.lists(st.sampled_from([b"a", b"b", b"..", b".", b"", b"outside"]), min_size=1, max_size=3).map(
    b"/".join
)
names = st.builds(EntryHeader, paths, st.sampled_from([FILE, FOLDER, SYMLINK]), st.just(0), st.none() | paths)


@settings(max_examples=150)
@given(st.lists(names | st.just(EntryData(b"x")), max_size=5))
def test_no_series_of_names_reaches_outside(tmp_path_factory, pieces):
    folder = tmp_path_factory.mktemp("transfer")
    try:
        unpack(folder, pieces)
    except TreeTransferError:
        return
    assert all(
        os.path.lexists(folder / "top" / os.fsdecode(p.path)) for p in pieces if isinstance(p, EntryHeader)
    )
