"""Writing a file harms no other, and shows it to no one new."""

import os
import stat

import pytest

from lmchoice.errors import StorageError
from lmchoice.files import check_writable, replacing, write_text


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o640, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, kept):
    path = tmp_path / "out.csv"
    path.write_text("old")
    path.chmod(kept)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert mode(scratch) & 0o077 == 0
    assert (path.read_text(), mode(path)) == ("new", kept)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "plain").write_text("")
    write_text(tmp_path / ("n" * 250), "")
    assert mode(tmp_path / ("n" * 250)) == mode(tmp_path / "plain")


def test_a_scratch_file_takes_no_name_that_is_in_use(tmp_path):
    path = tmp_path / "out.csv"
    with replacing(path) as first:
        first.write_text("first")
        write_text(path, "second")
        assert first.read_text() == "first"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_output_that_is_an_input_is_refused(tmp_path, link):
    source, other, linked = tmp_path / "in.csv", tmp_path / "other.csv", tmp_path / "link.csv"
    source.write_text("a")
    other.write_text("a")
    link(source, linked)
    for output, read in (source, source), (linked, source), (source, linked):
        with pytest.raises(StorageError, match="overwrite the input"):
            check_writable(output, inputs=[None, tmp_path / "absent", read])
    check_writable(other, inputs=[source])
