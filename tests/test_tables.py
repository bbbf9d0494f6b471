import csv
import io
import json
import os

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsight import InputError
from pairsight.data.dataset import DataSettings, Record
from pairsight.data.label_tables import write_label_table
from pairsight.data.name_lists import read_pairs
from pairsight.data.sources import read_data
from pairsight.data.tables import from_inert, inert

HEADER = ["image", "attribute", "object"]
ROWS = [
    ["pics/1.jpg", "rosé", "rain coat"],
    ["pics/2.JPG", "rosé", "hat"],
    ["pics/3.png", "blue", "hat"],
]


def delimited(rows, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


CLEAN = delimited([HEADER, *ROWS])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    (root / "pics").mkdir()
    for row in ROWS:
        (root / row[0]).touch()
    return root


def read(folder, content, name="labels.csv", **settings):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_data(folder / name, DataSettings(**settings))


def rows_of(data, folder):
    assert not data.problems
    return [[os.path.relpath(r.path, folder), *r.pair] for r in data.records]


@given(
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    title=st.sampled_from([[], [["Stock, spring; 2026"], []], [["sep=;"]]]),
    header=st.sampled_from(
        [HEADER, [" Image ", "ATTRIBUTE", "Object"], ["File name", "Colour", "Type"]]
    ),
    order=st.permutations(range(3)),
    extra=st.booleans(),
    slash=st.sampled_from("/\\"),
)
def test_tables_as_people_save_them(
    folder, delimiter, ending, encoding, title, header, order, extra, slash
):
    body = [[row[i].replace("/", slash) for i in order] for row in ROWS]
    top = [header[i] for i in order] + ["notes"] * extra
    rows = [*title, top, body[0] + ['a "b",\nc'] * extra, ["", ""], *body[1:], []]
    assert (
        rows_of(read(folder, delimited(rows, delimiter, ending).encode(encoding)), folder) == ROWS
    )


def test_workbook_json_lines_records_and_frames(folder, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("data")
    for row in [["Title"], [], HEADER, *ROWS]:
        sheet.append(row)
    book.save(folder / "labels.xlsx")
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    (folder / "labels.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    monkeypatch.chdir(folder)
    for source in ("labels.xlsx", "labels.jsonl", records, ROWS, pd.DataFrame(records)):
        assert rows_of(read_data(source), folder) == ROWS


def test_ids_without_extensions_and_named_columns(folder):
    text = "nr,a,b\n1,rosé,rain coat\n2,rosé,hat\n3,blue,hat\n"
    names = {"image_column": "NR", "attribute_column": "a", "object_column": "b"}
    assert rows_of(read(folder, text, images=str(folder / "pics"), **names), folder) == ROWS


def test_spellings_of_a_label_are_merged_and_reported(folder):
    data = read(folder, CLEAN + "4.jpg, ROSE\u0301 ,Rain\u00a0 Coat\n")
    assert data.records[3].pair == ("rosé", "rain coat")
    assert any("Rain Coat" in note for note in data.notes)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("красный", "cp1251"), ("żółty", "cp1250"), ("赤い", "cp932"), ("rosé", "mac_roman")],
)
def test_other_code_pages_are_never_misread(folder, word, encoding):
    content = f"image,attribute,object\n1.jpg,{word},hat\n".encode(encoding)
    assert read(folder, content, encoding=encoding).records[0].attribute == word
    try:
        outcome = read(folder, content).records[0].attribute
    except InputError as error:
        outcome = str(error)
    assert outcome == word or "--encoding" in outcome


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ("4.jpg,blue", "missing label"),
        ("4.jpg,N/A,hat", "missing label"),
        (",blue,hat", "no image"),
        ("4.jpg,blue,wool,hat", "too many cells"),
        ('4.jpg,"blue, wool",hat', "several attributes"),
        ("4.jpg,old;torn,hat", "several attributes"),
        ("4.jpg,blue,hat / rain coat", "several objects"),
        ("pics/3.png,rosé,hat", "several attributes"),
    ],
)
def test_unusable_rows_are_listed_and_stop_training(folder, row, kind):
    data = read(folder, CLEAN + row)
    assert [problem.kind for problem in data.problems] == [kind]
    with pytest.raises(InputError, match=r"(?s)labels\.csv, row 5.*--skip-unusable"):
        data.require_usable(skip=False)
    assert "row 5" in data.require_usable(skip=True)[-1]


def test_numbers_name_one_group_however_they_were_saved(folder):
    groups = ["17", "17.0", "1.7E+01", "17.5", "#DIV/0!"]
    text = "image,attribute,object,lot\n" + "".join(f"{i},a,b,{g}\n" for i, g in enumerate(groups))
    found = [record.group for record in read(folder, text, group_column="lot").records]
    assert found == ["17", "17", "17", "17.5", None]


def test_a_likely_typo_is_a_warning(folder):
    rows = [[f"{i}.jpg", "leather" if i else "lether", "hat"] for i in range(9)]
    (problem,) = read(folder, delimited([HEADER, *rows])).problems
    assert (problem.unusable, "'lether'" in problem.message) == (0, True)


def test_split_column(folder):
    text = "image,attribute,object,split\n1,a,b,Training\n2,a,b,VALID\n3,a,b,later\n"
    text += "4,a,b,test\n4,a,b,train"
    data = read(folder, text)
    assert [record.split for record in data.records] == ["train", "val"]
    assert [problem.kind for problem in data.problems] == ["unknown split", "image in two splits"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3", "no image column.*--image-column"),
        ("image,colour,material,object\n1,2,3,4", "'colour' and 'material'"),
        (
            'image,attribute,object,note\n1,a,b,"open\n2,a,b,c\n',
            "row 2: has a stray or unclosed quote",
        ),
        ('{"image": "1"}\n{"image"', "line 2"),
        ('image,attribute,object,note\n1.jpg,a,b,"\n2.jpg,a,b,"\n', "takes in the rows below"),
        (b"PK\x03\x04 broken", "cannot be read as a workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as xlsx"),
    ],
)
def test_unreadable_tables_name_the_file_and_the_cause(folder, content, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        read(folder, content)


@given(st.text("=+-@'a1 \t", max_size=5))
def test_formula_guard_can_be_undone(text):
    assert from_inert(inert(text)) == text
    assert inert(text)[:1] not in ("=", "@", "\t")


def test_written_tables_read_back_with_awkward_labels(folder):
    labels = ["<script>", "=1+1", 'a,"b', "赤い"]
    records = [
        Record(str(folder / f"{i}.png"), label, label, "train") for i, label in enumerate(labels)
    ]
    write_label_table(records, folder / "out.csv")
    assert ",'=1+1," in (folder / "out.csv").read_text()
    assert [r.pair for r in read_data(folder / "out.csv").records] == [r.pair for r in records]


@pytest.mark.parametrize(
    "text",
    [
        "rosé rain coat\nblue hat\n",
        "Object;Attribute\nRain Coat;ROSÉ\nhat;blue",
        '"rosé","rain coat"\r\nblue\that',
    ],
)
def test_lists_of_pairs(folder, text):
    vocabulary = read(folder, CLEAN).vocabulary()
    (folder / "pairs.txt").write_text(text)
    found = [vocabulary.names(pair) for pair in read_pairs(folder / "pairs.txt", vocabulary)]
    assert found == [("blue", "hat"), ("rosé", "rain coat")]
    (folder / "pairs.txt").write_text("blue hat\nblue cat")
    with pytest.raises(InputError, match="line 2: 'blue cat'"):
        read_pairs(folder / "pairs.txt", vocabulary)


def test_long_cells_are_read_and_the_hosts_csv_limit_stays(folder):
    usual = csv.field_size_limit(1000)
    try:
        data = read(folder, f"image,attribute,object,notes\na.jpg,red,car,{'x' * 2000}\n")
        assert ([r.pair for r in data.records], csv.field_size_limit()) == ([("red", "car")], 1000)
    finally:
        csv.field_size_limit(usual)
