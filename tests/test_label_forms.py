"""Reading and splitting several columns, lists and blanks."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from pairsight.core.errors import InputError
from pairsight.core.layout import Column, Layout
from pairsight.core.vocabulary import tidy
from pairsight.data.cells import is_blank, list_cell, read_lists
from pairsight.data.dataset import Dataset, DataSettings, Record
from pairsight.data.held_pairs import concepts_of
from pairsight.data.label_tables import write_label_table
from pairsight.data.sources import read_data
from pairsight.data.split_summary import split_counts
from pairsight.data.splits import ensure_split
from pairsight.metrics import mean_average_precision


def read(rows, **settings):
    named = [{"image": f"{number}.png"} | row for number, row in enumerate(rows)]
    return read_data(named, DataSettings(**settings))


@pytest.mark.parametrize(
    "cell",
    [
        *("red; blue", "red|blue", "Blue;red;", "red, blue", "red\nblue", "red/blue"),
        *("['red', 'blue']", '["red","blue"]', "['red' 'blue']", "[red, blue]", "{red,blue}"),
        *('{"choices": ["red", "blue"]}', "red; n/a; blue", ["red", "blue"]),
        {"choices": ["red", "blue"]},
    ],
)
def test_every_spelling_of_a_list_reads_the_same(cell):
    rows = [{"colors": c, "object": "hat"} for c in (cell, "red", "blue", "blue")]
    assert read(rows, several="colors").records[0].values == (("blue", "red"),)
    refused = read(rows, attribute_column="colors")
    assert len(refused.records) == 3
    assert "--several colors" in refused.problems[0].message


def test_a_mark_stays_in_a_name_where_the_column_divides_by_another():
    lists = read_lists(["salt, pepper; sweet", "s/m", "1,5 l", "sweet, sour"])
    assert [[item.strip() for item in items] for items in lists.values()] == [
        ["salt, pepper", "sweet"],
        ["s/m"],
        ["1,5 l"],
        ["sweet", "sour"],
    ]


NAMES = st.text("ab ,;|/'\"[]é", min_size=1).map(tidy).filter(lambda name: not is_blank(name))


@given(st.lists(st.lists(NAMES, min_size=1, max_size=3), min_size=1, max_size=4))
def test_a_written_list_reads_back(lists):
    cells = list(map(list_cell, lists))
    assert [list(map(tidy, read_lists(cells)[cell])) for cell in cells] == lists


def test_blanks_need_the_option_and_are_no_label():
    rows = [{"attribute": a, "object": o} for a, o in (("red", ""), ("N/A", "hat"), ("", ""))]
    assert ["--partial" in problem.message for problem in read(rows).problems] == [True] * 3
    data = read(rows, partial=True)
    assert [record.pair for record in data.records] == [("red", ""), ("", "hat")]
    assert (data.vocabulary().attributes, data.vocabulary().seen) == (("red",), ())
    assert any("1 rows have no label" in note for note in data.notes)


def test_the_rows_of_one_image_add_up():
    rows = [("a.png", "red", "hat"), ("a.png", "blue", ""), ("a.png", "red", "hat")]
    (record,) = read_data(rows, DataSettings(several="attribute", partial=True)).records
    assert (record.values, record.object) == ((("blue", "red"),), "hat")
    assert "--several attribute" in read_data(rows, DataSettings(partial=True)).problems[0].message


def test_a_column_that_is_not_there_is_named():
    with pytest.raises(InputError, match="no attribute column called 'size'"):
        read([{"colour": "red", "object": "hat"}], attribute_column=["colour", "size"])


def catalogue(columns, seed, rows=600):
    random, records = np.random.default_rng(seed), []
    for number in range(rows):
        cells = tuple(
            tuple(sorted({f"v{v}" for v in random.geometric(0.4, random.integers(2 + (k == 0)))}))
            for k in range(columns)
        )
        object_ = f"o{random.integers(8)}" * (random.random() > 0.2)
        if object_ or any(cells):
            records.append(Record(f"/{number}.png", "", "").with_labels(cells, object_))
    layout = Layout(tuple(Column(f"c{k}", k == 0) for k in range(columns)), has_blanks=True)
    return Dataset("catalogue", records, layout=layout)


@given(st.integers(1, 12), st.integers(0, 1000))
def test_more_columns_keep_every_value_and_half_of_the_rows_in_training(columns, seed):
    data = ensure_split(catalogue(columns, seed, 300), DataSettings(), seed)
    training = data.part("train")
    assert set().union(*map(concepts_of, training)) == set().union(*map(concepts_of, data.records))
    assert len(training) > len(data.records) / 2
    assert all(split_counts(data)[side]["unseen_images"] for side in ("val", "test"))


def test_every_column_is_tested_on_unseen_pairs():
    data = ensure_split(catalogue(8, 0, 2000), DataSettings(), 0)
    for column in range(8):
        seen = set(data.pairs("train", column))
        shown = Counter(pair for record in data.part("test") for pair in record.pairs(column))
        assert sum(count for pair, count in shown.items() if pair not in seen) >= 4


def test_a_written_split_reads_back(tmp_path):
    data = ensure_split(catalogue(3, 0), DataSettings(), 0)
    write_label_table(data.records, tmp_path / "split.csv", data.layout)
    settings = DataSettings(attribute_column=["c0", "c1", "c2"], several="c0", partial=True)
    again = read_data(tmp_path / "split.csv", settings)
    assert again.layout == data.layout
    assert [(r.values, r.object, r.split) for r in again.records] == [
        (r.values, r.object, r.split) for r in data.records
    ]


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 5), st.sampled_from([2, 5, 1000]))
def test_map_is_scikit_learns(seed, images, values, levels):
    random = np.random.default_rng(seed)
    scores = random.integers(levels, size=(images, values)) / levels
    labels = random.choice([1, 0, -1], size=(images, values), p=[0.3, 0.5, 0.2])
    expected = [
        average_precision_score(given[given >= 0], own[given >= 0])
        for own, given in zip(scores.T, labels.T, strict=True)
        if {0, 1} <= set(given)
    ]
    found = mean_average_precision(scores, labels)
    assert found.values == len(expected)
    assert found.mean == (pytest.approx(100 * np.mean(expected)) if expected else None)
