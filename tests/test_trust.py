"""What a run says about its own answers: the estimate, promises and familiarity."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from released.stored_runs import STORED
from toy_shop import COLOURS, MISSING, PAIRS, PATTERNS, as_rows, draw_shop

import pairsight
from pairsight.core.errors import InterruptedRunError
from pairsight.training.cross_validation import FoldModels

SMALL = {"hidden": 32, "learning_rate": 0.005, "backbone.size": [32, 32], "epochs": 4}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return draw_shop(tmp_path_factory.mktemp("shop") / "images", 510)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return draw_shop(tmp_path_factory.mktemp("new") / "images", 850, seed=1)


@pytest.fixture(scope="module")
def train(models, tmp_path_factory):
    def run(rows, out=None, changes=None, **arguments):
        out, settings = out or tmp_path_factory.mktemp("run"), SMALL | (changes or {})
        return pairsight.train(
            rows, out, "fast", backbone=models["dinov2"], settings=settings, **arguments
        )

    return run


@pytest.fixture(scope="module")
def model(train, records):
    return train(as_rows(records), changes={"training.unseen_share": 0.02})


def is_right(results, records):
    return np.array(
        [(a.best.attribute, a.best.object) == r.pair for a, r in zip(results, records, strict=True)]
    )


def test_a_made_split_deploys_a_model_of_all_rows_and_its_estimate_holds(model, records, new):
    assert model.is_refitted
    assert model.recipe.training.refit is True
    assert len(model.deployed.vocabulary.seen) == len({r.pair for r in records})
    estimate, trials = model.manifest.estimate, model.trust.trials
    assert (estimate.source, estimate.images) == ("cross-validation", len(records))
    assert sorted(trials.rows[trials.is_own]) == list(range(len(records)))
    assert set(estimate.figures) == {"pair", "seen pair", "unseen pair"}
    results = model.predict([r.path for r in new])
    accuracy, expected = 100 * is_right(results, new).mean(), estimate.figures["pair"]
    assert expected.low - 2 < accuracy < expected.high + 2 < 95
    assert abs(100 * np.mean([r.best.probability for r in results]) - accuracy) < 6


def test_a_target_accuracy_is_met_for_the_pair_and_each_field(model, new):
    results = model.predict([r.path for r in new], target_accuracy=0.93)
    answered, promise = np.array([not r.unsure for r in results]), model.predictor().promise(0.93)
    assert is_right(results, new)[answered].mean() >= 0.9
    assert answered.mean() == pytest.approx(promise.pair.answered, abs=0.08)
    assert 0.3 < answered.mean() < 0.9
    colours = [(a.attributes["attribute"][0], r) for a, r in zip(results, new, strict=True)]
    assert np.mean([c.name == r.attribute for c, r in colours if not c.unsure]) > 0.89
    assert np.mean([not r.object.unsure for r in results]) > 0.9


def test_a_promise_follows_the_candidates(model, new):
    listed = {r.pair for r in new if r.attribute in ("blue", "yellow")}
    narrow, wide = (model.predictor(pairs).promise(0.93).pair for pairs in (listed, None))
    assert narrow.answered > wide.answered
    assert model.predictor(attribute="blue").promise(0.9).pair.answered > 0.95


def test_a_list_of_candidates_favours_its_unseen_pairs(model, tmp_path):
    listed = [*PAIRS[:4], *sorted(MISSING)]
    new = draw_shop(tmp_path / "new", 280, 3, listed)
    paths, unseen = [r.path for r in new], np.array([r.pair in MISSING for r in new])
    plain, results = model.predict(paths), model.predict(paths, pairs=listed, target_accuracy=0.9)
    assert is_right(results, new)[unseen].mean() > is_right(plain, new)[unseen].mean()
    answered = np.array([not result.unsure for result in results])
    assert answered.any()
    assert is_right(results, new)[answered].mean() > 0.85


def test_the_command_says_what_it_can_and_cannot_promise(model, new, command):
    run, photos = model.folder.path, [r.path for r in new[:40]]
    _, output, said = command("predict", run, *photos, "--target-accuracy=0.9", "--format=csv")
    assert "pair: about" in said
    assert {row["predicted_attribute_unsure"] for row in csv.DictReader(io.StringIO(output))} == {
        "true",
        "false",
    }
    _, output, said = command("predict", run, *photos, "--target-accuracy=0.9999", "--format=jsonl")
    assert "cannot support" in said
    assert all(json.loads(line)["unsure"] for line in output.splitlines())
    status, _, said = command("predict", run, photos[0], "--target-accuracy=95")
    assert (status, "such as 0.95" in said) == (2, True)


def test_strange_photos_are_flagged_and_unseen_pairs_are_not(model, new, tmp_path):
    def flagged(photos):
        return np.mean([result.unfamiliar for result in model.predict(photos)])

    random = np.random.default_rng(0)
    blocks = random.integers(256, size=(30, 4, 4, 3), dtype="uint8").repeat(8, 1).repeat(8, 2)
    strangers = list(map(Image.fromarray, blocks))
    assert 0.005 < flagged([r.path for r in new]) < 0.05
    assert flagged(strangers) > 0.9
    assert flagged([r.path for r in draw_shop(tmp_path / "unseen", 90, 2, sorted(MISSING))]) < 0.15
    answers = model.predict(strangers, target_accuracy=0.5)
    assert all(r.unsure and r.object.unsure for r in answers if r.unfamiliar)


def test_a_given_split_is_not_crossed_and_test_labels_change_nothing(train, records):
    sides = ["val", "test", "train", "train", "train"]
    given = [replace(r, split=sides[i % 5]) for i, r in enumerate(records[:255])]
    swapped = [replace(r, object="day") if r.split == "test" else r for r in given]
    first, second = (
        train(
            [row | {"split": r.split} for row, r in zip(as_rows(own), own, strict=True)],
            changes={"folds": 2},
        )
        for own in (given, swapped)
    )
    assert not first.is_refitted
    assert first.manifest.estimate.images == 204
    assert first.manifest.estimate.unseen_share == pytest.approx(0.15)
    assert first.manifest.estimate == second.manifest.estimate
    assert first.manifest.deployed_calibration == second.manifest.deployed_calibration


def test_no_refit_and_no_folds(train, records):
    model = train(as_rows(records[:170]), changes={"folds": 0}, refit=False)
    assert not model.is_refitted
    assert model.manifest.estimate.source == "validation"
    assert model.predictor().calibration == model.calibration_for()


def test_a_run_stopped_in_a_fold_resumes_to_the_same_result(train, records, tmp_path, monkeypatch):
    def stop(*_):
        raise InterruptedRunError("Stopped during cross-validation.")

    rows, changes = as_rows(records[:136]), {"folds": 2}
    with monkeypatch.context() as patch:
        patch.setattr(FoldModels, "_trials", stop)
        with pytest.raises(InterruptedRunError, match="--resume"):
            train(rows, tmp_path, changes | {"checkpoint_seconds": 0})
    resumed, whole = train(rows, tmp_path, changes, resume=True), train(rows, None, changes)
    assert resumed.manifest.checksums == whole.manifest.checksums
    assert resumed.manifest.estimate == whole.manifest.estimate


def test_a_feasibility_filter_leaves_the_estimate_to_validation(train, records, tmp_path):
    lines = [f"{a},{o},0" for a in COLOURS for o in PATTERNS]
    (tmp_path / "a.csv").write_text("\n".join(["attribute,object,score", *lines]))
    model = train(as_rows(records[:170]), changes={"feasibility.table": tmp_path / "a.csv"})
    assert model.manifest.estimate.source == "validation"


def test_other_methods_promise_from_validation_images(trained, toy_records):
    model = trained("deca")
    assert model.manifest.estimate.source == "validation"
    assert model.predictor().promise(0.5).object.is_supported
    assert 0 < model.predict(toy_records[0].path)[0].familiarity < 1
    rescored = pairsight.load(model.folder.path, settings={"alpha": 0.9})
    with pytest.raises(pairsight.InputError, match="other settings"):
        rescored.predict(toy_records[0].path, target_accuracy=0.9)


def test_a_run_of_format_1_says_that_it_cannot_tell(command):
    run, moved = STORED / "runs/blend", f"--set=backbone.name={STORED}/models/dinov2"
    arguments = "predict", run, STORED / "photos/blue-bars-0.png", moved, "--format=jsonl"
    answer = json.loads(command(*arguments)[1])
    assert (answer["unsure"], answer["familiarity"], answer["unfamiliar"]) == (False, None, None)
    status, _, said = command(*arguments, "--target-accuracy=0.9")
    assert (status, "Train it again" in said) == (2, True)
