"""Finding wrong labels, near-duplicates and synonyms, and choosing photos to label."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from openpyxl import load_workbook
from PIL import Image
from toy_catalogue import OPTIONS, draw_catalogue, with_blanks
from toy_shop import as_rows, draw_shop, with_slips

import pairsight
from pairsight.core.layout import ColumnLabels, Layout
from pairsight.curation.auditing import is_stored
from pairsight.curation.suggesting import spread_picks
from pairsight.curation.suspicion import odds_of_a_slip
from pairsight.curation.synonyms import find_synonyms
from pairsight.data.label_tables import write_label_table
from pairsight.scoring.fields import Fields

FOLDS = {"training.folds": 3, "training.epochs": 3}


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    records = draw_shop(tmp_path_factory.mktemp("shop") / "images", 340, blur=0.3)
    copy = Path(records[1].path).with_name("=copy.jpg")
    Image.open(records[1].path).save(copy, quality=98, subsampling=0)
    return [*records, replace(records[1], path=str(copy))]


@pytest.fixture(scope="module")
def table(truth):
    path = Path(truth[0].path).parents[1] / "labels.csv"
    write_label_table(with_slips(truth)[0], path)
    return path


@pytest.fixture(scope="module")
def model(train_tiny, table, tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("run"), "blend", FOLDS, table, refit=True)


def assert_slips_lead(found, truth):
    changed, right = with_slips(truth)[1], {record.path: record.pair for record in truth}
    assert sorted(row.record.path for row in found.rows) == sorted(right)
    leading = found.rows[: len(changed)]
    assert {row.record.path for row in leading} == changed
    assert all(row.likelier.pair == right[row.record.path] for row in leading)
    assert found.expected_wrong == pytest.approx(len(changed), rel=0.4)


def test_changed_labels_come_first_with_the_right_ones(model, truth):
    found = pairsight.audit(model)
    assert is_stored(model)
    assert_slips_lead(found, truth)
    assert [{r.path for r in same} for same in found.duplicates] == [
        {truth[1].path, truth[-1].path}
    ]
    assert found.synonyms == []


def test_any_run_can_be_audited_and_is_left_as_it_was(train_tiny, table, truth, tmp_path):
    model = train_tiny(tmp_path, "linear", data=table)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert not is_stored(model)
    assert_slips_lead(pairsight.audit(tmp_path), truth)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_audit_is_written_and_never_over_the_users_table(model, table, command, tmp_path):
    run, before = model.folder.path, table.read_bytes()
    for name in ("audit.csv", "audit.xlsx") * 2:
        assert command("audit", run, "--out", tmp_path / name)[0] == 0
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text().splitlines()))
    assert list(rows[0])[:6] == [
        *("image", "attribute", "object", "likelier_attribute", "likelier_object", "suspicion")
    ]
    suspicions = [float(row["suspicion"]) for row in rows]
    assert suspicions == sorted(suspicions, reverse=True)
    assert sum(bool(row["near_duplicate_of"]) for row in rows) == 2
    sheet = list(load_workbook(tmp_path / "audit.xlsx").active.values)
    assert [row[5] for row in sheet[1:]] == pytest.approx(suspicions, rel=1e-4)
    shutil.copy(table, tmp_path / "mine.csv")
    for out in (table, tmp_path / "mine.csv", tmp_path / "audit.txt"):
        assert command("audit", run, "--out", out)[0] == 2
    assert table.read_bytes() == (tmp_path / "mine.csv").read_bytes() == before
    assert json.loads(command("audit", run, "--json")[1])["images"] == len(rows)


def test_lists_and_blanks_are_audited_and_promised(train_tiny, tmp_path):
    truth = draw_catalogue(tmp_path / "images", 300)
    rows, changed = with_blanks(truth, 0.15), set()
    for row, right in zip(rows[:12], truth, strict=False):
        if len(changed) % 2:
            row["shade"] = "dark" if right["shade"] == "light" else "light"
        else:
            row["colours"] = next(
                c for c in ("blue", "green", "yellow") if c not in right["colours"]
            )
        changed.add(row["image"])
    rows = [row for row in rows if row["colours"] or row["shade"] or row["kind"]]
    model = train_tiny(tmp_path / "run", "blend", FOLDS, rows, refit=True, **OPTIONS)
    found = pairsight.audit(model).rows
    assert changed <= {row.record.path for row in found[:20]}
    for row in found:
        assert [*map(bool, row.likelier.values)] == [*map(bool, row.record.values)]
        assert bool(row.likelier.object) == bool(row.record.object)
    promise = model.predictor().promise(0.8)
    assert all(own.answered > 0.8 for own in (*promise.columns.values(), promise.object))


def test_a_word_with_one_photo_is_listed_and_not_accused(train_tiny, truth, tmp_path):
    (rare,) = draw_shop(tmp_path / "rare", 1, pairs=[("violet", "bars")], blur=0)
    rows = as_rows([*with_slips(truth[:170])[0], rare])
    found = pairsight.audit(train_tiny(tmp_path / "run", "blend", FOLDS, rows, refit=True))
    own = next(row for row in found.rows if row.record.path == rare.path)
    assert (found.too_rare, own.likelier.pair) == (["violet"], rare.pair)
    assert own.suspicion < 0.1


def test_the_odds_equal_a_plain_sum():
    joint = torch.rand(6, 12, generator=torch.Generator().manual_seed(0)).softmax(1)
    pairs, grid = np.array([[i % 3, i % 4] for i in range(6)]), joint.view(6, 3, 4)
    fields = Fields(grid.sum(1), [grid.sum(2)])
    odds = odds_of_a_slip([joint], fields, [ColumnLabels.of_pairs(pairs)], Layout(), True)
    for own, (a, o), found in zip(grid, pairs, odds, strict=True):
        ways = {(True, False): 2, (False, True): 3, (True, True): 6}
        others = [(i, j) for i in range(3) for j in range(4) if (i, j) != (a, o)]
        plain = sum(0.025 * own[i, j] / ways[i != a, j != o] for i, j in others) / own[a, o]
        assert float(found) == pytest.approx(float(plain), rel=1e-5)


def test_synonyms_by_spelling_and_by_looks():
    names = [
        "navy",
        "dark blue",
        "red",
        "T-shirt",
        "tshirts",
        "size 10",
        "size 11",
        "yellow",
        "yelow",
        "led",
    ]
    looks = np.array([0, 0, 1, 2, 3, 4, 5, 6, 6, 7])
    labels = np.array([*np.repeat([0, 1, 2, 3, 4, 5, 6, 7, 9], 80), 8])
    noise = np.random.default_rng(0).random((len(labels), len(names)))
    shares = ((looks[labels, None] == looks) + 0.01) * (0.5 + noise)
    marked = labels[:, None] == np.arange(len(names))
    found = find_synonyms("colour", names, shares / shares.sum(1, keepdims=True), marked)
    assert [own.names for own in found] == [
        *(("navy", "dark blue"), ("T-shirt", "tshirts"), ("yellow", "yelow"))
    ]


def test_suggestions_are_doubtful_new_photos(model, truth, command, tmp_path, monkeypatch):
    clear = draw_shop(tmp_path / "pool" / "clear", 60, seed=1, blur=0.05)
    draw_shop(tmp_path / "pool" / "mixed", 60, seed=2, blur=0.9)
    shutil.copy(truth[0].path, tmp_path / "pool" / "labelled.png")
    shutil.copy(clear[0].path, tmp_path / "pool" / "twice.png")
    found = pairsight.suggest(model, tmp_path / "pool", 8)
    assert [Path(own.image).parent.name for own in found.photos] == ["mixed"] * 8
    assert found.copies == 2
    (tmp_path / "pool" / "broken.png").write_text("no")
    out = tmp_path / "lists" / "next.csv"
    monkeypatch.chdir(tmp_path)
    status, _, said = command("suggest", model.folder.path, "pool", "--top-k=8", "--out", out)
    assert (status, "broken.png" in said) == (1, True)
    listed = [row["image"] for row in csv.DictReader(out.read_text().splitlines())]
    assert listed == [own.image for own in found.photos]
    assert pairsight.suggest(model, [row["image"] for row in as_rows(truth[:5])]).photos == []


def test_picks_spread_over_kinds_of_photo():
    points, doubts = np.eye(3)[[0, 0, 0, 1, 2]], np.array([0.9, 0.89, 0.88, 0.6, 0.5])
    assert spread_picks(doubts, points, 3) == [0, 3, 4]
