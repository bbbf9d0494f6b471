"""Finding the photo that a cell means."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import HEADER, kinds, places, read, read_rows, touch, write_rows
from toy_data import write_benchmark

from pairsight import InputError
from pairsight.data import image_files
from pairsight.data.dataset import DataSettings
from pairsight.data.endings import FileIndex, plain_path
from pairsight.data.image_files import match_cells
from pairsight.data.photo_lists import PhotoList
from pairsight.data.verification import add_digests


def read_cells(root, cells, **settings):
    return read_rows(root, [HEADER, *((cell, "red", "hat") for cell in cells)], **settings)


def matched(files, cells):
    index = FileIndex(files)
    return match_cells(cells, lambda cell: index.candidates(plain_path(cell)), {})


NAME = st.text("abé 1", min_size=1, max_size=3).map(lambda text: f"n{text}n")
FILES = st.lists(st.lists(NAME, min_size=1, max_size=3).map("/".join), min_size=1, unique=True)
SPELLINGS = [
    lambda file: f"D:/work/{file}.jpg".replace("/", "\\"),
    lambda file: f"/home/ana/{file.upper()}.PNG",
    lambda file: f"https://shop.example/{quote(file)}.jpg?width=200#top",
    lambda file: f"/data/local-files/?d={quote(file, safe='')}.jpg",
    lambda file: f"file:///old/{file}",
]


@given(FILES, st.sampled_from(SPELLINGS))
def test_a_whole_path_is_found_however_it_is_spelt(stems, spell):
    files = [f"{stem}.jpg" for stem in stems]
    assert list(matched(files, list(map(spell, stems))).values()) == files


@given(FILES, FILES)
def test_two_paths_never_get_one_file(stems, cells):
    results = matched([f"{stem}.jpg" for stem in stems], cells).values()
    files = [file for file in results if isinstance(file, str)]
    assert len(files) == len(set(files))


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("/upload/3/0fa1b2c3-My_hat.jpg", "pics/My hat.jpg"),
        ("123e4567-e89b-12d3-a456-426614174000_hat.jpg", "pics/hat.jpg"),
        ("hat.jpg", "pics/0fa1b2c3-hat.jpg"),
        ("s3://bucket/a+b.jpg", "a b.jpg"),
        ("https://shop.example/a%20b.jpg", "pics/a%20b.jpg"),
        ("https://shop.example/w_30,h_20/a.jpg", "a.webp"),
        ("42.0", "pics/00042.jpg"),
        ("0042.jpg", "42.jpg"),
        ("pics/a.heic", "pics/a.jpg"),
        ("/old/a.png", "a.png.webp"),
    ],
)
def test_a_changed_name_is_matched_and_announced_once(cell, file, tmp_path):
    touch(tmp_path, file, "pics/other.jpg")
    data = read_cells(tmp_path, [cell, "other.jpg"])
    assert (places(data, tmp_path), data.problems) == ([file, "pics/other.jpg"], [])
    assert sum("2 images are not where the table says" in note for note in data.notes) == 1


def test_two_candidates_are_both_named(tmp_path):
    touch(tmp_path, "may/1.jpg", "june/1.jpg")
    (problem,) = read_cells(tmp_path, ["/old/1.jpg"]).problems
    assert all(str(tmp_path / month / "1.jpg") in problem.message for month in ("may", "june"))


@pytest.mark.parametrize("first", ["1.jpg", "/may/1.jpg", "0fa1b2c3-1.jpg"])
def test_a_missing_photo_does_not_take_anothers_file(first, tmp_path):
    touch(tmp_path, "1.jpg")
    data = read_cells(tmp_path, [first, "/june/1.jpg"], images=str(tmp_path))
    assert places(data, tmp_path) == ["1.jpg"] * (first == "1.jpg")
    assert set(kinds(data)) == {"ambiguous image"}


@pytest.mark.parametrize(
    ("cell", "other"),
    [
        ("hats/1.jpg", "caps/1.jpg"),
        ("C:/old/hats/1.jpg", "caps/1.jpg"),
        ("1.jpg", "ground_truth/1.png"),
        ("20260101_a.jpg", "20260102_a.jpg"),
        ("red-a.jpg", "a.jpg"),
    ],
)
def test_a_missing_photo_stays_missing(cell, other, tmp_path):
    touch(tmp_path, "hats/2.jpg", other)
    assert kinds(add_digests(read_cells(tmp_path, [cell]))) == ["missing image"]


@pytest.mark.parametrize(
    "cell",
    [
        "a, 1.jpg, 2.jpg",
        "a, 1.jpg|2.jpg",
        "a, 1.jpg 2.jpg",
        "['a, 1.jpg', '2.jpg']",
        "https://shop.example/a,%201.jpg?v=1,https://shop.example/2.jpg?v=2",
    ],
)
def test_the_photos_of_one_cell_share_a_group(cell, tmp_path):
    touch(tmp_path, "a, 1.jpg", "2.jpg", "3.jpg, 4.jpg")
    data = read_cells(tmp_path, [cell, "3.jpg, 4.jpg"])
    assert places(data, tmp_path) == ["a, 1.jpg", "2.jpg", "3.jpg, 4.jpg"]
    first, second, third = (record.group for record in data.records)
    assert first == second != third


def test_photos_to_predict_on_are_matched_alike(tmp_path):
    touch(tmp_path, "pics/1.jpg", "pics/2.jpg", "pics/3.jpg")
    rows = [("image", "lot"), ("1; 2", "a"), ("/a/3.jpg", "b"), ("/b/3.jpg", "c")]
    photos = list(PhotoList([write_rows(tmp_path / "new.csv", rows)], DataSettings()))
    assert [(p.path[-5:], p.columns["lot"], bool(p.error)) for p in photos] == [
        ("1.jpg", "a", False),
        ("2.jpg", "a", False),
        ("", "b", True),
        ("", "c", True),
    ]


def test_the_search_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_FILES_SEARCHED", 2)
    touch(tmp_path, "1.jpg", "2.jpg", "3.jpg")
    with pytest.raises(InputError, match=r"over 2 files.*--images"):
        read_cells(tmp_path, ["4.jpg"])


def test_a_dead_link_is_named_as_the_cause(tmp_path):
    touch(tmp_path, "red_cap/1.jpg")
    (tmp_path / "red_hat").symlink_to(tmp_path / "unplugged")
    for data in (read(tmp_path), add_digests(read_cells(tmp_path, ["red_hat/1.jpg"]))):
        assert kinds(data) == ["dead link"]
        assert "unplugged, which is not there" in data.problems[0].message
    with pytest.raises(InputError, match="red_hat: is a link to"):
        read(tmp_path / "red_hat")


def test_a_table_that_is_an_lfs_pointer_is_named(tmp_path):
    (tmp_path / "labels.parquet").write_text("version https://git-lfs.example/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        read(tmp_path / "labels.parquet")


def test_a_benchmarks_missing_photo_is_named_in_the_layout_at_hand(tmp_path):
    write_benchmark(tmp_path, lambda entry: f"_images/{entry['_image']}")
    (lost := tmp_path / "_images/Boots/Brand/0.jpg").unlink()
    (problem,) = add_digests(read(tmp_path)).problems
    assert problem.message.startswith(f"{lost}: no such file")
