import zipfile

import pytest

from pairsight import InputError
from pairsight.backbones.word_vectors import word_vectors

LINES = ". . . 9 9\nat home@example.org 8 8\nat 1 2\nroute 66 7 7\nroute 3 4\nice cream 5 6\n"


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("header", ["", "6 2\n", "\ufeff"])
def test_tokens_with_spaces_in_plain_and_zipped_files(header, tmp_path):
    (tmp_path / "a.txt").write_text(header + LINES, "utf-8")
    for path in (tmp_path / "a.txt", zipped(tmp_path / "a.zip", {"a.txt": header + LINES})):
        found = word_vectors([str(path)], ["at", "route", "ice cream", "route 66"])
        assert found.tolist() == [[1, 2], [3, 4], [5, 6], [7, 7]]


def test_one_of_several_zipped_files_is_named_by_its_path(tmp_path):
    path = zipped(tmp_path / "all.zip", {"2d.txt": LINES, "3d.txt": "at 1 2 3\n"})
    assert word_vectors([str(path / "3d.txt")], ["at"]).tolist() == [[1, 2, 3]]
    for source in (path, path / "4d.txt"):
        with pytest.raises(InputError, match=r"holds 2d\.txt, 3d\.txt\. Name one"):
            word_vectors([str(source)], ["at"])


def test_a_cut_off_archive_is_named(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"a\.zip: cannot be read as word vectors"):
        word_vectors([str(tmp_path / "a.zip")], ["at"])
