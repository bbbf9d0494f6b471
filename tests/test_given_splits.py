"""A split that the user already has."""

import openpyxl
import pytest
from shapes import HEADER, kinds, places, read, read_rows, touch, write_rows
from toy_data import write_benchmark

from pairsight import InputError

ROWS = [(f"{n}.jpg", ("red", "blue")[n % 2], "hat") for n in range(5)]
SIDES = ["train", "train", "train", "val", "test"]


def with_columns(root, columns, **settings):
    rows = [(*row, *cells) for row, *cells in zip(ROWS, *columns.values(), strict=True)]
    return read_rows(root, [(*HEADER, *columns), *rows], **settings)


def sides(data):
    return [record.split for record in data.records]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Usage": ["Training"] * 3 + ["dev", "PrivateTest"]}, SIDES),
        ({"split": [""] * 5, "set": SIDES, "copy": SIDES}, SIDES),
        ({"split": ["ｔｒａｉｎ", " TRAIN", "tr\u200bain", "val", "test"]}, SIDES),
        ({"is_val": "00010", "is_test": "00001"}, SIDES),
        ({"is_training_image": "11100"}, ["train"] * 3 + ["test"] * 2),
        ({"is_valid": [False] * 4 + [True]}, ["train"] * 4 + ["val"]),
        ({"invalid": "00001", "vehicle": ["train"] * 4 + ["bus"]}, [None] * 5),
    ],
)
def test_a_split_is_found_by_what_a_column_holds(columns, expected, tmp_path):
    data = with_columns(tmp_path, columns)
    assert (sides(data), data.problems) == (expected, [])
    assert sides(with_columns(tmp_path, columns, new_split=True)) == [None] * 5


@pytest.mark.parametrize(
    "columns", [{"is_valid": "11110"}, {"fold": "01234"}, {"set": [""] * 4 + ["test"]}]
)
def test_what_may_be_a_split_is_named(columns, tmp_path):
    data = with_columns(tmp_path, columns)
    assert (sides(data), kinds(data)) == ([None] * 5, ["possible split"])
    assert repr(*columns) in data.problems[0].message


def test_two_splits_are_a_question_that_an_option_answers(tmp_path):
    columns = {"old": SIDES[::-1], "new": SIDES}
    with pytest.raises(InputError, match=r"'old' and 'new'.*--split-column"):
        with_columns(tmp_path, columns)
    assert sides(with_columns(tmp_path, columns, split_column="new")) == SIDES


@pytest.mark.parametrize(
    ("cell", "file"),
    [("{s}/{n}", "{s}/{n}"), ("{n}", "all/{s}2026/{n}"), ("/home/dev/{s}/{n}", "{n}")],
)
def test_a_split_in_the_paths(cell, file, tmp_path):
    names = [{"s": side, "n": row[0]} for side, row in zip(SIDES, ROWS, strict=True)]
    touch(tmp_path, *(file.format(**name) for name in names))
    rows = [HEADER, *((cell.format(**n), *row[1:]) for n, row in zip(names, ROWS, strict=True))]
    assert sides(read_rows(tmp_path, rows)) == SIDES
    touch(tmp_path, "more/9.jpg")
    data = read_rows(tmp_path, [*rows, ("/home/dev/more/9.jpg", "red", "hat")])
    assert (sides(data), kinds(data)) == ([None] * 6, ["possible split"])


@pytest.mark.parametrize("table", ["{}/metadata.csv", "{}.csv", "lists/{}_labels.csv"])
def test_a_table_for_each_side(table, tmp_path):
    for side in ("train", "valid"):
        touch(tmp_path, f"{side}/0.jpg", f"{side}/1.jpg")
        write_rows(tmp_path / table.format(side), [HEADER, *ROWS[:2]])
    touch(tmp_path, "test/0.jpg")
    write_rows(tmp_path / table.format("test"), [["image"], ["0.jpg"]])
    data = read(tmp_path)
    assert places(data, tmp_path) == ["train/0.jpg", "train/1.jpg", "valid/0.jpg", "valid/1.jpg"]
    assert (sides(data), kinds(data)) == (["train", "train", "val", "val"], ["unread table"])


def test_one_sides_table_names_the_others(tmp_path):
    tables = [write_rows(tmp_path / f"{side}.csv", [HEADER, *ROWS]) for side in ("train", "test")]
    assert read(tables[0]).notes[-1].startswith(f"{tables[1]} is not read")


def test_a_runs_table_does_not_replace_the_folders_names(tmp_path):
    touch(tmp_path, "red_hat/0.jpg", "red_cap/1.jpg")
    write_rows(tmp_path / "runs/train/images.csv", [HEADER, *ROWS])
    assert read(tmp_path).all_pairs() == {("red", "hat"), ("red", "cap")}


def test_a_sheet_for_each_side(tmp_path):
    book = openpyxl.Workbook()
    for title, rows in {"Train": ROWS[:3], "Validation": ROWS[3:4], "Test": ROWS[4:]}.items():
        sheet = book.create_sheet(title)
        for row in (HEADER, *rows):
            sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert sides(read(tmp_path / "labels.xlsx")) == SIDES


def test_a_benchmarks_split_can_be_dropped(tmp_path):
    data = read(write_benchmark(tmp_path), new_split=True)
    assert (set(sides(data)), data.listed_pairs) == ({None}, None)
