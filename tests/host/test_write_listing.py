"""A listing is written out inside its folder, and nowhere else."""

import os

import pytest

from ledgerd.store.kept import Kept, write_listing
from ledgerd.system.files import BadFile


@pytest.fixture
def kept(tmp_path):
    return Kept(tmp_path / "kept")


def member(kept, path, kind, data=b""):
    return path, kind, kept.add_bytes(data), len(data)


def test_each_kind_is_written(kept, tmp_path):
    top = tmp_path / "top"
    members = [("empty", "dir"), ("a/run", "exec", b"x"), ("link", "link", b"a/run")]
    write_listing(kept, [member(kept, *one) for one in members], top)
    assert (top / "empty").is_dir()
    assert (top / "link").read_bytes() == b"x"
    assert os.access(top / "a/run", os.X_OK)


def test_the_empty_path_is_the_top_itself(kept, tmp_path):
    write_listing(kept, [member(kept, "", "file", b"x")], tmp_path / "top")
    assert (tmp_path / "top").read_bytes() == b"x"


@pytest.mark.parametrize("path", ["../out", "{}/out", "up/out", "a/../b"])
def test_no_member_leaves_the_folder(kept, tmp_path, path):
    path = path.format(tmp_path)
    members = [member(kept, "up", "link", b".."), member(kept, path, "file")]
    with pytest.raises(BadFile) as raised:
        write_listing(kept, members, tmp_path / "top")
    assert raised.value.name == path
    assert not (tmp_path / "out").exists()


def test_inputs_may_repeat_and_are_never_links(kept, tmp_path):
    twice = [member(kept, "a", "file", b"first"), member(kept, "a", "file", b"second")]
    write_listing(kept, twice, tmp_path / "top", as_inputs=True)
    assert (tmp_path / "top/a").read_bytes() == b"first"
    with pytest.raises(BadFile, match="is a link"):
        write_listing(kept, [member(kept, "b", "link", b"a")], tmp_path / "top", as_inputs=True)
