"""Labels that are not simply a cell on each row, and formats beyond CSV."""

import json
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import HEADER, kinds, read, read_rows, write_rows

from pairsight import InputError
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import DataSettings
from pairsight.data.name_lists import read_pairs

PAIRS = [("red", "hat"), ("blue", "hat"), ("red", "cap"), ("blue", "cap")]


def pairs(data):
    assert not data.problems
    return [record.pair for record in data.records]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shapes")


@given(
    labels=st.lists(st.sampled_from(PAIRS), min_size=1, max_size=6),
    marks=st.sampled_from([("0", "1"), ("FALSE", "TRUE"), ("-1", " 1"), ("0.0", "1.0")]),
    naming=st.sampled_from(
        [
            ("red blue hat cap", {"attribute_column": "red, blue"}),
            ("red blue hat cap", {"object_column": "hat,cap"}),
            ("colour_red colour_blue type_hat type_cap", {}),
        ]
    ),
)
def test_one_hot_columns(folder, labels, marks, naming):
    rows = [
        (f"{n}.jpg", *(marks[name in pair] for name in ("red", "blue", "hat", "cap")))
        for n, pair in enumerate(labels)
    ]
    assert pairs(read_rows(folder, [("file", *naming[0].split()), *rows], **naming[1])) == labels


def test_one_hot_columns_ask_what_they_cannot_show(folder):
    rows = [("file", "red", "hat", "blue", "cap"), "a1100", "b0110", "c0011"]
    with pytest.raises(InputError, match="column red,blue or --attribute-column hat,cap"):
        read_rows(folder, rows)
    rows = [("file", "object", "in_stock", "new"), "ah00", "bh01"]
    with pytest.raises(InputError, match=r"no attribute column.*in_stock,new"):
        read_rows(folder, rows)


def test_a_slip_in_a_one_hot_column_is_named(folder):
    rows = [("file", "object", "torn", "worn", "new"), "ah100", "bh010", "ch00?"]
    with pytest.raises(InputError, match=r"row 4: the column 'new' has '\?'"):
        read_rows(folder, rows)


def test_several_ticks_are_a_list(folder):
    rows = [("file", "object", "torn", "worn"), "ah11", "bh01"]
    assert "--several attribute" in read_rows(folder, rows).problems[0].message
    data = read_rows(folder, rows, several="attribute")
    assert [record.values for record in data.records] == [(("torn", "worn"),), (("worn",),)]
    assert data.layout.forms == ["lists"]


def test_words_that_are_labels_are_a_warning_or_if_asked_a_list(folder):
    cells = ["red", "worn", "red worn", "pale red", "Pale.Red"]
    rows = [HEADER, *((f"{n}.jpg", cell, "hat") for n, cell in enumerate(cells))]
    assert kinds(read_rows(folder, rows)) == ["likely list"]
    found = [record.values[0] for record in read_rows(folder, rows, several="attribute").records]
    assert found == [("red",), ("worn",), ("red", "worn"), ("pale red",), ("pale red",)]


def test_a_label_that_is_written_once_counts_for_its_product(folder):
    header = ("image", "colour", "type", "Handle")
    rows = [("1", "red", "hat", "a"), ("2", "blue", "", "a"), ("3", "red", "cap", "b")]
    data = read_rows(folder, [header, *rows, ("4", "", "", "b")])
    assert pairs(data) == [*PAIRS[:3], ("red", "cap")]
    assert [record.group for record in data.records] == list("aabb")
    # Where another product repeats its label, a blank is only a blank.
    data = read_rows(folder, [header, *rows, ("4", "blue", "cap", "b")])
    assert (kinds(data), {record.group for record in data.records}) == (["missing label"], {None})
    assert "--group-column Handle" in data.notes[-1]


def test_a_type_that_cuts_across_the_categories_is_a_question(folder):
    def table(types):
        rows = zip("1234", "rrrr", types, ["hats", "hats", "caps", "caps"], strict=True)
        return [("image", "colour", "Type", "Categories"), *rows]

    with pytest.raises(InputError, match=r"'Type' and 'Categories'.*--object-column"):
        read_rows(folder, table("abab"))
    assert [o for _, o in pairs(read_rows(folder, table("abcd")))] == list("abcd")


def test_a_workbook_reads_as_it_looks(folder):
    book = openpyxl.Workbook()
    sheet, stale = book.active, book.create_sheet("lookup")
    stale.sheet_state = "veryHidden"
    for row in [(*HEADER, "split"), (1, "old", "old", "train")]:
        stale.append(row)
    rows = [["Stock"], HEADER, (17, "pale_x000D_\nred", "hat"), ["t_x0010_y"], (19, 7, "cap")]
    for row in rows:
        sheet.append(row)
    sheet["A3"].number_format, sheet["B5"].number_format = "0000", '"RAL "000'
    for span in ("A1:C1", "B3:B4", "C3:C4"):
        sheet.merge_cells(span)
    book.save(folder / "labels.xlsx")
    data = read(folder / "labels.xlsx")
    assert pairs(data) == [("pale red", "hat"), ("pale red", "hat"), ("RAL 007", "cap")]
    assert [r.path for r in data.records] == [str(folder / n) for n in ("0017", "t_x0010_y", "19")]


def annotation(time, cancelled=False, **answers):
    result = [
        {"from_name": name, "type": "choices", "value": {"choices": choices}}
        for name, choices in answers.items()
    ]
    return {"result": result, "updated_at": time, "was_cancelled": cancelled}


def test_annotation_tasks_give_their_latest_answers(folder):
    latest = annotation("2", wear=["torn", "faded"], colour=["red"], object=["hat"])
    others = [annotation("1", object=["cap"]), annotation("3", True, object=["cap"])]
    tasks = [
        {"data": {"image": "1.jpg"}, "annotations": [latest, *others]},
        {"data": {"image": "2.jpg", "object": "cap"}, "annotations": [], "predictions": [latest]},
    ]
    (folder / "tasks.json").write_text(json.dumps(tasks))
    data = read(folder / "tasks.json", attribute_column="colour", several="wear")
    assert [(r.values, r.object) for r in data.records] == [((("red",), ("faded", "torn")), "hat")]
    assert "row 2" in data.problems[0].message


def test_parquet(folder, monkeypatch):
    def write(photo):
        row = {"image": {"bytes": photo, "path": "1.jpg"}, "attribute": ["red"], "object": "hat"}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | {"v": [0.5]}]), path)
        return path

    path = folder / "labels.parquet"
    assert [(r.path, *r.pair) for r in read(write(None)).records] == [
        (str(folder / "1.jpg"), "red", "hat")
    ]
    with pytest.raises(InputError, match="holds the photos themselves"):
        read(write(b"pixels"))
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read(path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"pairsight\[parquet\]"):
        read(path)


def test_a_catalogue_gives_its_known_pairs(folder, capsys):
    vocabulary = Vocabulary(("blue", "red", "żółty"), ("cap", "hat"), ())
    text = "Nr,Material,Farbe,Art\n1,wool,red; blue,hat\n2,felt,żółty,cap\n3,felt,red,bag\n4,,,cap"
    (path := folder / "catalogue.csv").write_text(text, "cp1250")
    found = read_pairs(path, vocabulary, DataSettings(encoding="cp1250"))
    assert list(map(vocabulary.names, found)) == [("blue", "hat"), ("red", "hat"), ("żółty", "cap")]
    assert "passing over 2 pairs" in capsys.readouterr().err
    with pytest.raises(InputError, match="row 3: The model knows no object 'bag'"):
        read_pairs(write_rows(path, [HEADER[1:], ("red", "hat"), ("red", "bag")]), vocabulary)
