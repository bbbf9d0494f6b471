import csv
import io
import json
import shutil
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import pairsight
from pairsight.backbones.word_vectors import word_vectors
from pairsight.metrics import evaluate_scores
from pairsight.nn.feasibility import feasibility_scores
from pairsight.scoring.calibration import calibration_error, fit_calibration
from pairsight.scoring.evaluation import evaluate_embeddings
from pairsight.scoring.feasibility import choose_threshold


def test_calibration_recovers_a_known_bias_and_temperature():
    torch.manual_seed(0)
    seen, true = torch.arange(20) < 10, 2 * torch.randn(6000, 20)
    labels = true.softmax(1).multinomial(1)[:, 0]
    given = 0.05 * true - 0.3 * ~seen
    fitted = fit_calibration([(slice(0, 6000), given)], labels, seen)
    assert (fitted.bias, fitted.temperature) == pytest.approx((0.3, 0.05), rel=0.06)
    confidence, best = fitted.probabilities(given, seen).max(1)
    arguments = (best == labels).numpy(), seen[labels].numpy()
    assert calibration_error(confidence.numpy(), *arguments) < 3
    assert calibration_error(given.softmax(1).amax(1).numpy(), *arguments) > 20


def test_perfect_validation_does_not_give_certainty():
    labels, seen = torch.arange(4).repeat(10), torch.tensor([True, True, False, False])
    logits = torch.eye(4)[labels] - 3.0 * ~seen
    confidence, best = (
        fit_calibration([(slice(0, 40), logits)], labels, seen).probabilities(logits, seen).max(1)
    )
    assert best.equal(labels)
    assert 0.85 < confidence.mean() < 0.99


def test_predict_agrees_with_the_evaluated_operating_point(trained):
    assessment = trained().assess("test", "open")
    results = trained().predict([record.path for record in assessment.data.records])
    names = [trained().vocabulary.names(pair) for pair in assessment.answers.pairs]
    assert [(r.best.attribute, r.best.object) for r in results] == names
    np.testing.assert_allclose(
        [r.best.probability for r in results], assessment.answers.confidence, atol=1e-3
    )
    assert {result.best.seen for result in results} == {True, False}


def test_paths_bytes_and_images_give_the_same(trained, toy_records):
    path = Path(toy_records[0].path)
    results = trained().predict([path, path.read_bytes(), Image.open(path), "gone.jpg"])
    assert len({result.best.attribute + result.best.object for result in results[:3]}) == 1
    assert "no such file" in results[3].error


@pytest.mark.parametrize("recipe", ["deca", "i2cd"])
def test_restricted_candidates_have_their_own_calibration(trained, toy_records, recipe):
    model, path = trained(recipe), toy_records[0].path
    (fixed,) = model.predict(path, top_k=99, object="Bars")
    assert [p.object for p in fixed.predictions] == ["bars"] * 4
    allowed = [("blue", "bars"), ("pale red", "rows")]
    (listed,) = model.predict(path, top_k=99, pairs=allowed)
    assert [(p.attribute, p.object) for p in listed.predictions] == allowed
    for result in (fixed, listed):
        assert sum(p.probability for p in result.predictions) == pytest.approx(1, abs=1e-5)
    choices = ({}, {"object": "bars"}, {"pairs": allowed})
    assert len({model.predictor(**choice).calibration for choice in choices}) == 3


def test_prediction_streams(trained, toy_records):
    taken = count()
    endless = (toy_records[0].path for _ in taken)
    assert len(list(islice(trained().predictor().stream(endless), 5))) == 5
    assert next(taken) < 5000


def test_a_table_keeps_its_columns_and_an_unreadable_row_does_not_stop_the_rest(
    trained, toy_records, tmp_path, command
):
    shutil.copy(toy_records[0].path, tmp_path / "a.png")
    (tmp_path / "b.png").write_text("damaged")
    table = tmp_path / "stock.csv"
    table.write_text("SKU;Photo;object\n007;b.png;x\n=1+1;a.png;y\n")
    status, output, errors = command(
        "predict", trained().folder.path, table, "--format", "csv", "--min-probability", 1
    )
    bad, good = csv.DictReader(io.StringIO(output))
    assert (status, bad["SKU"], good["SKU"], good["input_object"]) == (1, "007", "'=1+1", "y")
    assert (good["attribute"], good["object"], good["unsure"]) == ("blue", "bars", "true")
    assert bad["error"] in errors
    output = command("predict", trained().folder.path, tmp_path, "--format", "jsonl")[1]
    assert [sorted(json.loads(line)) for line in output.splitlines()] == [
        ["attributes", "familiarity", "image", "object", "predictions", "unfamiliar", "unsure"],
        ["error", "image"],
    ]


@pytest.mark.parametrize(
    ("query", "part"), [("pale red rows", "pale red-rows"), ("Green", "green-"), ("day", "-day-")]
)
def test_search(trained, toy_table, query, part, command):
    output = command(
        "search", trained().folder.path, query, toy_table.parent, "--format", "jsonl", "--top-k", 5
    )[1]
    assert [part in json.loads(line)["image"] for line in output.splitlines()] == [True] * 5


def test_search_offers_the_nearest_words(trained, toy_table):
    with pytest.raises(pairsight.InputError, match=r"no 'gren'.*known: 'green'"):
        trained().search("gren rows", toy_table.parent)


def test_saved_scores_reproduce_the_evaluation(trained, tmp_path, command):
    arguments = ["--json", "--top-k", 2, "--intervals", "--save-scores", tmp_path / "scores.npz"]
    printed = json.loads(command("evaluate", trained().folder.path, *arguments)[1])
    assert evaluate_scores(**np.load(tmp_path / "scores.npz"), top_k=2).auc == printed["auc"]
    assert printed["intervals"]["auc"][0] <= printed["auc"] <= printed["intervals"]["auc"][1]


def test_feasibility_against_slow_loops(trained):
    vocabulary, assessment = trained().vocabulary, trained().assess("val", "open")
    torch.manual_seed(0)
    attributes, objects = torch.randn(2, 4, 5)
    scores = feasibility_scores(attributes, objects, torch.from_numpy(vocabulary.seen_pairs))
    for (a, o), score in zip(vocabulary.all_pairs(), scores, strict=True):
        by_object = max(
            torch.cosine_similarity(objects[o], objects[p], 0) for b, p in vocabulary.seen if b == a
        )
        by_attribute = max(
            torch.cosine_similarity(attributes[a], attributes[b], 0)
            for b, p in vocabulary.seen
            if p == o
        )
        expected = np.inf if (a, o) in vocabulary.seen else float(by_object + by_attribute) / 2
        assert float(score) == pytest.approx(expected, abs=1e-5)

    noisy = {
        name: values + 0.4 * torch.randn_like(values) for name, values in assessment.images.items()
    }
    arguments = assessment.bank, vocabulary, noisy, assessment.labels
    # The pairs that validation holds are made the most feasible, so that filtering pays.
    scores[np.unique(vocabulary.codes(assessment.labels))] += 2
    grid = torch.linspace(scores.min(), scores[scores.isfinite()].max(), 50)
    areas = [evaluate_embeddings(*arguments, 1, (scores >= t).numpy()).result().auc for t in grid]
    assert np.argmax(areas) > 0
    assert choose_threshold(*arguments, scores) == grid[np.argmax(areas)]

    # One image shows that the least feasible pair exists. Giving it up pays, but can be forbidden.
    labels = assessment.labels.copy()
    labels[0] = vocabulary.all_pairs()[scores.argmin()]
    arguments = assessment.bank, vocabulary, noisy, labels, scores
    assert choose_threshold(*arguments, least_kept=1) == scores.min() < choose_threshold(*arguments)


def test_a_run_stores_the_feasibility_of_its_words(train_tiny, models, tmp_path):
    model = train_tiny(tmp_path, changes={"feasibility.words": [models["bert"]]}, epochs=1)
    vocabulary = model.vocabulary
    vectors = word_vectors([models["bert"]], [*vocabulary.attributes, *vocabulary.objects])
    expected = feasibility_scores(*vectors.split(4), torch.from_numpy(vocabulary.seen_pairs))
    torch.testing.assert_close(load_file(tmp_path / "feasibility.safetensors")["scores"], expected)


def test_a_stored_feasibility_filter_removes_pairs(train_tiny, trained, toy_records, tmp_path):
    data = trained().folder.read_images(trained().manifest)
    real = {*data.pairs("train"), *data.pairs("val")}
    rows = [f"{a},{o},{int((a, o) in real)}" for a, o in data.all_pairs()]
    (tmp_path / "scores.csv").write_text("\n".join(["attribute,object,score", *rows]))
    # A model that has barely learned mistakes real pairs for the others, so filtering pays.
    changes = {"feasibility.table": str(tmp_path / "scores.csv"), "training.learning_rate": 1e-4}
    model = train_tiny(tmp_path / "run", changes=changes, epochs=1)
    assert model.evaluate("val", "open").candidates == len(real) < 16
    (result,) = model.predict(toy_records[0].path, top_k=16)
    assert {(p.attribute, p.object) for p in result.predictions} == real
