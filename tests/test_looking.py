"""Searching, embedding, and predicting into a file and through the cache."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from openpyxl import load_workbook
from PIL import Image
from transformers import AutoModel, AutoTokenizer

import pairsight
from pairsight.backbones.image_tower import ImageTower
from pairsight.data.label_tables import write_label_table
from pairsight.features import photo_stream
from pairsight.features.cache import FeatureStore

RENAMED = {"day": "Plain Shoes", "night": "Dark Shoes", "bars": "=Hat", "rows": "Scarf"}


@pytest.fixture(scope="module")
def model(train_tiny, toy_records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shoes")
    write_label_table([replace(r, object=RENAMED[r.object]) for r in toy_records], folder / "a.csv")
    return train_tiny(folder / "run", "blend", data=folder / "a.csv", refit=True)


@pytest.fixture(scope="module")
def folder(toy_records):
    return Path(toy_records[0].path).parent


def kinds(found):
    return {Path(match.image).stem.rpartition("-")[0] for match in found.matches}


def test_search_by_the_known_words_of_a_query(model, folder, capsys):
    assert kinds(model.search("nice blue shoe", folder, 32)) == {"blue-day", "blue-night"}
    assert "leaves out: nice" in capsys.readouterr().err
    assert kinds(model.search("red scarfs", folder, 16)) == {"pale red-rows"}
    for query, message in (
        ("a backpack", "knows no 'a'"),
        ("yelow shoes", "yellow"),
        (" ", "1 to"),
    ):
        with pytest.raises(pairsight.InputError, match=message):
            model.search(query, folder)


def test_search_by_an_example_photo(model, folder, command):
    example = folder / "green-bars-3.png"
    for query in (example, str(example), Image.open(example), example.read_bytes()):
        found = model.search(query, folder, 12)
        assert (found.matches[0].image, kinds(found)) == (str(example), {"green-bars"})
    first = command("search", model.folder.path, example, folder, "--format=jsonl")[1]
    assert json.loads(first.splitlines()[0])["similarity"] == pytest.approx(1, abs=1e-3)
    status, _, said = command("search", model.folder.path, "lost.jpg", folder)
    assert (status, "The example photo lost.jpg" in said) == (2, True)


def test_free_text_is_ranked_by_the_dual_encoders_own_cosine(train_tiny, models, folder, tmp_path):
    changes = {"backbone.name": models["clip"], "training.epochs": 1}
    model = train_tiny(tmp_path, "blend", changes)
    found = model.search("something woollen", sorted(folder.iterdir())[::40], 5)
    size, clip = model.deployed.tower.preprocessing, AutoModel.from_pretrained(models["clip"])
    pixels = torch.tensor(np.stack([size(match.image) for match in found.matches])) / 255
    pixels = ((pixels - torch.tensor(size.mean)) / torch.tensor(size.std)).permute(0, 3, 1, 2)
    text = AutoTokenizer.from_pretrained(models["clip"])(
        "a photo of something woollen.", return_tensors="pt"
    )
    plain = clip(pixel_values=pixels, **text).logits_per_text[0] / clip.logit_scale.exp()
    assert found.measure == "similarity"
    assert [match.similarity for match in found.matches] == pytest.approx(plain.tolist(), abs=1e-4)


def test_embed_writes_features_with_names(model, folder, command, tmp_path):
    photos, run = sorted(map(str, folder.iterdir()))[:5], model.folder.path
    status, _, said = command("embed", run, *photos, "lost.png", "--out", tmp_path / "a.npz")
    assert (status, "lost.png" in said) == (1, True)
    saved, found = (
        np.load(tmp_path / "a.npz"),
        model.embed(map(Image.open, photos), tmp_path / "a.csv"),
    )
    assert saved["images"].tolist() == found.images == photos
    assert saved["features"].shape == (5, model.deployed.tower.width)
    assert saved["features"] == pytest.approx(found.features, abs=1e-3)
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1:]
    assert np.array([row[1:] for row in rows], float) == pytest.approx(found.features, rel=1e-4)
    np.savez(tmp_path / "mine.npz", features=[1])
    assert command("embed", run, *photos, "--out", tmp_path / "mine.npz")[0] == 2


def test_predict_reuses_features_by_content(model, folder, tmp_path, empty_cache, monkeypatch):
    passes, frozen = [], ImageTower.frozen
    fresh, photo = pairsight.load(model.folder.path), tmp_path / "a.png"
    photos = [photo, tmp_path / "lost.png", Image.open(folder / "blue-day-0.png")]
    shutil.copy(folder / "green-bars-0.png", photo)
    plain = fresh.predict(photos, 3, cache=False)
    assert not empty_cache.exists()
    first = fresh.predict(photos, 3)
    monkeypatch.setattr(
        ImageTower, "frozen", lambda s, x, *a, **k: passes.append(len(x)) or frozen(s, x, *a, **k)
    )
    second = fresh.predict(photos, 3)
    assert passes == [1]
    for own in (first, second):
        assert own[1].error == plain[1].error
        for i in (0, 2):
            assert own[i].best.probability == pytest.approx(plain[i].best.probability, abs=1e-4)
    shutil.copy(folder / "yellow-bars-0.png", photo)
    assert fresh.predict(photo)[0].best.attribute == "yellow"


@pytest.mark.parametrize("fault", ["unwritable", "unreadable", "limit"])
def test_predict_goes_on_without_the_cache(model, folder, empty_cache, monkeypatch, command, fault):
    if fault == "limit":
        monkeypatch.setattr(photo_stream, "MOST_ADDED_BYTES", 10)
    elif fault == "unreadable":
        monkeypatch.setattr(
            FeatureStore, "values", Mock(side_effect=PermissionError(13, "no", "x"))
        )
    else:
        empty_cache.parent.write_text("a file in the way")
    status, output, said = command("predict", model.folder.path, folder, "--format=jsonl")
    assert (status, len(output.splitlines()), said.count("Going on without")) == (0, 256, 1)


def test_predict_writes_one_row_a_photo(model, folder, command, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text(f"image,sku,familiarity\n{folder}/blue-bars-0.png,007,\x01\nlost.png,=1+1,\n")
    arguments = "predict", model.folder.path, table, "--top-k=2", "--out"
    for name in ("a.csv", "a.xlsx") * 2:
        assert command(*arguments, tmp_path / name)[0] == 1
    good, lost = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (good["attribute"], good["object"], good["sku"]) == ("blue", "'=Hat", "007")
    assert float(good["probability_2"]) < float(good["probability"])
    assert (good["unfamiliar"], good["input_familiarity"]) == ("false", "\x01")
    assert (lost["attribute"], bool(lost["error"])) == ("", True)
    header, *rows = load_workbook(tmp_path / "a.xlsx").active.rows
    good, lost = (dict(zip((cell.value for cell in header), row, strict=True)) for row in rows)
    assert [(c.value, c.data_type) for c in (good["sku"], good["object"], lost["sku"])] == [
        *(("007", "s"), ("=Hat", "s"), ("=1+1", "s"))
    ]
    assert good["probability"].data_type == "n"
    assert command(*arguments, table)[0] == 2
    assert command(*arguments, tmp_path / "tasks.json")[0] == 1
    (task,) = json.loads((tmp_path / "tasks.json").read_text())
    assert task["data"]["source_path"] == str(folder / "blue-bars-0.png")
