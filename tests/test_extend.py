"""Adding words to a trained run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from released.stored_runs import STORED
from torch.nn.functional import normalize
from toy_catalogue import OPTIONS, draw_catalogue, write_rows
from toy_data import MORE_COLOURS, MORE_PATTERNS, draw_toy_set

import pairsight
from pairsight.backbones.image_tower import PIXELS, ImageTower
from pairsight.backbones.settings import BackboneSettings
from pairsight.backbones.weights import find_weights
from pairsight.core.batch import EncodedPrompts
from pairsight.features.prompts import PromptCache
from pairsight.training.new_words import TOLERATED_LOSS

NEW_COLOUR, NEW_PATTERN = "cyan", "mesh"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words") / "images"
    return [(r.path, *r.pair) for r in draw_toy_set(folder, 10, MORE_COLOURS, MORE_PATTERNS)]


def having(rows, colour=False, pattern=False):
    return [r for r in rows if (r[1] == NEW_COLOUR, r[2] == NEW_PATTERN) == (colour, pattern)]


@pytest.fixture(scope="module")
def base(train_tiny, rows, tmp_path_factory):
    return train_tiny(
        tmp_path_factory.mktemp("base"), "blend", {"training.folds": 2}, having(rows), refit=True
    )


@pytest.fixture(scope="module")
def extended(base, rows, tmp_path_factory):
    """Gains a colour, and then, from the run that has it, a pattern."""
    first, second = (tmp_path_factory.mktemp(name) for name in ("first", "second"))
    pairsight.extend(base.folder.path, first, examples=having(rows, colour=True)[::10])
    return pairsight.extend(first, second, examples=having(rows, pattern=True)[::10])


def test_examples_teach_new_words_and_spare_the_old(base, extended, rows):
    result = extended.evaluate(world="open", data=rows)
    groups = {name: own["accuracy"] for name, own in result.groups.items()}
    assert min(groups["new attribute"], groups["new object"]) > 50
    assert result.groups["new attribute"]["images"] == 45
    assert result.groups["new attribute and object"]["images"] == 10
    before, after = (model.evaluate("val", "open") for model in (base, extended))
    assert after.accuracy >= before.accuracy - 100 * TOLERATED_LOSS


def test_old_pairs_keep_their_scores(base, extended):
    before, after = (model.assess(world="open") for model in (base, extended))
    old = extended.vocabulary.codes(
        extended.vocabulary.encode(map(base.vocabulary.names, before.bank.pairs))
    )
    ((_, expected),), ((_, found),) = (own.bank.rows(own.images) for own in (before, after))
    torch.testing.assert_close(found[:, old], expected)


def test_the_refitted_model_takes_the_words_as_the_first_one_does(base, extended, rows):
    photos, likeness = [row[0] for row in rows[::9]], []
    for network in (extended.network, extended.deployed):
        pixels = torch.from_numpy(np.stack(list(map(network.tower.preprocessing, photos))))
        words = network.method.words["attribute"]
        likeness.append(network.tower({PIXELS: pixels}).pooled @ words.directions.T - words.centres)
    torch.testing.assert_close(*likeness, atol=1e-2, rtol=1e-3)
    old = [row[0] for row in having(rows)[::9]]
    for before, after in zip(base.predict(old, 2), extended.predict(old, 36), strict=True):
        shares = {(p.attribute, p.object): p.probability for p in after.predictions}
        best, rival = (shares[p.attribute, p.object] / p.probability for p in before.predictions)
        assert best == pytest.approx(rival, rel=1e-2)
    with pytest.raises(pairsight.InputError, match="never been tested"):
        extended.predict(old, target_accuracy=0.9)


def test_an_extended_run_predicts_reports_and_exports(extended, rows, command, tmp_path):
    photo, run = having(rows, colour=True)[0][0], extended.folder.path
    (result,) = extended.predict(photo, pairs=[(NEW_COLOUR, "bars"), ("yellow", "bars")])
    assert (result.best.attribute, result.best.seen) == (NEW_COLOUR, False)
    assert command("report", run, "--out", tmp_path / "report.html")[0] == 0
    assert command("export", run, "--out", tmp_path / "onnx")[0] == 0
    assert NEW_COLOUR in (tmp_path / "onnx/fields.json").read_text()


def test_a_name_alone_serves_without_the_photos(models, rows, tmp_path, monkeypatch, command):
    tower, features = ImageTower(find_weights(models["dual-siglip2"]), BackboneSettings()), {}
    for path, attribute, object_ in rows[::5]:
        feature = tower({PIXELS: torch.tensor(tower.preprocessing(path))[None]}).pooled
        features.setdefault(f"{attribute}|{object_}", []).append(normalize(feature))

    def encode(_cache, prompts, _device):
        means = torch.stack([torch.cat(features[prompt]).mean(0) for prompt in prompts])
        return EncodedPrompts(normalize(means), 100.0, -10.0)

    monkeypatch.setattr(PromptCache, "encode", encode)
    photos = shutil.copytree(Path(rows[0][0]).parent, tmp_path / "photos")
    copies = [(str(photos / Path(path).name), *pair) for path, *pair in having(rows)]
    settings = {"budget.areas": [1024], "hidden": 16, "epochs": 4}
    settings |= {"templates": ["{attribute}|{object}"]}
    pairsight.train(copies, tmp_path / "run", backbone=models["dual-siglip2"], settings=settings)
    shutil.rmtree(photos)
    (tmp_path / "new.txt").write_text(f"{NEW_COLOUR}\nBlue\n")
    arguments = "--attributes", tmp_path / "new.txt", "--out", tmp_path / "more"
    status, output, messages = command("extend", tmp_path / "run", *arguments)
    assert (status, "6 attributes x 5 objects" in output) == (0, True)
    assert "Not calibrated: the new words" in messages
    results = pairsight.load(tmp_path / "more").predict(r[0] for r in having(rows, colour=True))
    assert np.mean([result.best.attribute == NEW_COLOUR for result in results]) > 0.5


def test_one_column_of_several_gains_a_word(train_tiny, tmp_path):
    rows = draw_catalogue(tmp_path / "images", 300)
    old = write_rows([r for r in rows if "green" not in r["colours"]], tmp_path / "old.csv")
    green = [
        {k: r[k] for k in ("image", "colours", "kind")} for r in rows if r["colours"] == "green"
    ]
    run = train_tiny(tmp_path / "run", "blend", data=old, **OPTIONS).folder.path
    with pytest.raises(pairsight.InputError, match="--column"):
        pairsight.extend(run, tmp_path / "more", attributes=["green"])
    model = pairsight.extend(run, tmp_path / "more", examples=green[:5], column="colours")
    results = model.predict(row["image"] for row in green[5:])
    assert np.mean([r.attributes["colours"][0].name == "green" for r in results]) > 0.6


def test_a_released_run_gains_a_word_from_its_photos_in_place(tmp_path, rows):
    root = shutil.copytree(STORED, tmp_path / "stored")
    images = root / "runs/blend/images.jsonl"
    images.write_text(images.read_text().replace("/tmp/pairsight-0.1", root.as_posix()))
    settings, examples = {"backbone.name": root / "models/dinov2"}, having(rows, colour=True)[:3]
    model = pairsight.extend(
        root / "runs/blend", tmp_path / "more", examples=examples, settings=settings
    )
    assert json.loads((tmp_path / "more/run.json").read_text())["first_format"] == 1
    assert model.predict(examples[0][0])[0].best.attribute == NEW_COLOUR


def test_a_run_without_data_is_made_again_with_more_names(models, toy_records, tmp_path):
    options = {"backbone": models["dual-siglip2"], "templates": "{object}, {attribute}"}
    pairsight.zero_shot(
        ["blue", "green"], ["bars"], tmp_path / "few", pairs=[("blue", "bars")], **options
    )
    model = pairsight.extend(tmp_path / "few", tmp_path / "more", objects=["rows"])
    pairs = [("blue", "bars"), ("blue", "rows"), ("green", "rows")]
    whole = pairsight.zero_shot(
        ["blue", "green"], ["bars", "rows"], tmp_path / "all", pairs=pairs, **options
    )
    assert model.predict(toy_records[0].path, 4) == whole.predict(toy_records[0].path, 4)


def test_what_cannot_be_added_is_refused_with_nothing_written(base, trained, tmp_path):
    cases = [
        (base, "cyan", "no text tower"),
        (base, "BLUE", "knows all of these"),
        (trained("i2cd"), "cyan", "cannot gain words"),
    ]
    for model, word, cause in cases:
        with pytest.raises(pairsight.InputError, match=cause):
            pairsight.extend(model.folder.path, tmp_path / "more", attributes=[word])
        assert not (tmp_path / "more").exists()
