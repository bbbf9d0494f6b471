"""A run on several columns, lists and blanks, through everything that uses a run."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from sklearn import linear_model
from toy_catalogue import FLAGS, OPTIONS, draw_catalogue, with_blanks, write_rows

import pairsight
from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InterruptedRunError
from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.model.results import cell_choices
from pairsight.nn.blanks import marginal_losses
from pairsight.nn.ridge import Ridge
from pairsight.serving.server import create_app
from pairsight.training.loop import Trainer


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return draw_catalogue(tmp_path_factory.mktemp("catalogue") / "images")


@pytest.fixture(scope="module")
def table(rows):
    return write_rows(with_blanks(rows), Path(rows[0]["image"]).parents[1] / "labels.csv")


@pytest.fixture(scope="module")
def model(train_tiny, table, tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("run"), "blend", data=table, refit=True, **OPTIONS)


def cells_of(result):
    named = {
        k: "; ".join(sorted(c.name for c in cell_choices(v))) for k, v in result.attributes.items()
    }
    return named | {"kind": result.object.name}


def test_every_column_is_learned_and_measured(model, command):
    status, output, _ = command("evaluate", model.folder.path, "--json")
    columns = json.loads(output)["columns"]
    assert status == 0
    assert [own["measure"] for own in columns.values()] == ["mAP", "accuracy", "accuracy"]
    for own in columns.values():
        assert own["all"]["value"] > 85 > own["all"]["chance"]
        assert own["all"]["images"] >= own["seen"]["images"] + own["unseen"]["images"]
    test = model.folder.read_images(model.manifest).part("test")
    assert columns["shade"]["all"]["images"] == sum(bool(r.values[1]) for r in test) < len(test)
    assert columns["kind"]["unseen"]["images"] > 0
    assert "colours  mAP" in command("evaluate", model.folder.path)[1]


def test_linear_heads_take_the_same_labels(train_tiny, table, tmp_path):
    model = train_tiny(tmp_path, "linear", data=table, **OPTIONS)
    assert all(own["all"]["value"] > 75 for own in model.evaluate().columns.values())


def test_other_data_is_read_like_the_runs(model, rows, tmp_path):
    fresh = write_rows(draw_catalogue(tmp_path / "new", 40, seed=5), tmp_path / "new.csv")
    assert model.evaluate(data=fresh).columns["shade"]["all"]["images"] == 40


def test_a_prediction_names_every_field(model, rows):
    results = model.predict([row["image"] for row in rows[:60]])
    for key in ("colours", "shade", "kind"):
        assert (
            np.mean([cells_of(r)[key] == row[key] for r, row in zip(results, rows, strict=False)])
            > 0.8
        )
    colours = results[0].to_dict()["attributes"]["colours"]
    assert [c["probability"] for c in colours] == sorted(
        (c["probability"] for c in colours), reverse=True
    )
    assert len(colours) == 4
    assert any(sum(c.probability for c in r.attributes["colours"]) > 1.5 for r in results)


def test_csv_adds_the_fields_after_the_pairs(model, rows, command):
    output = command("predict", model.folder.path, rows[0]["image"], "--format=csv")[1]
    (row,) = csv.DictReader(io.StringIO(output))
    assert list(row)[:8] == [
        *("image", "rank", "attribute", "object", "probability", "seen", "error"),
        "predicted_colours",
    ]
    assert row["predicted_kind"] == model.predict(rows[0]["image"])[0].object.name


def test_fill_changes_only_the_blanks(model, rows, table, command, tmp_path):
    status, output, _ = command("predict", model.folder.path, table, "--fill", "--format=csv")
    filled, right = list(csv.DictReader(io.StringIO(output))), []
    assert status == 0
    for truth, given, row in zip(rows, with_blanks(rows), filled, strict=True):
        for key in ("colours", "shade", "kind"):
            assert bool(row[f"{key}_probability"]) == (not given[key])
            if given[key]:
                assert row[key] == given[key]
            else:
                right.append(sorted(row[key].split("; ")) == truth[key].split("; "))
    assert np.mean(right) > 0.85
    assert model.fill(table, min_probability=1).filled < len(right) == model.fill(table).filled


def test_fill_keeps_rows_that_it_cannot_read(model, rows, tmp_path):
    lost = {"image": "lost.png", "colours": "", "shade": "dark", "kind": ""}
    strange = rows[0] | {"colours": "mauve", "kind": ""}
    table = model.fill(write_rows([lost, strange], tmp_path / "table.csv"))
    assert "lost.png" in table.rows[0]["error"]
    assert len(table.errors) == 1
    assert (table.rows[1]["colours"], table.rows[1]["kind"]) == ("mauve", rows[0]["kind"])


def test_fill_keeps_the_tables_own_columns_in_order(model, rows, tmp_path):
    row = {"sku": "007", "Kind": "", "file": rows[0]["image"], "shade": "N/A"}
    table = model.fill(write_rows([row], tmp_path / "table.csv"))
    assert table.header[:5] == ["sku", "Kind", "file", "shade", "colours"]
    assert [table.rows[0][key] for key in row] == [
        "007",
        rows[0]["kind"],
        row["file"],
        rows[0]["shade"],
    ]


def test_known_cells_are_used_by_bayes_rule(model):
    reader, random = model.predictor().reader, torch.Generator().manual_seed(0)
    grids = [torch.rand(2, size, 4, generator=random) for size in (4, 2)]
    grids = [grid / grid.sum((1, 2), keepdim=True) for grid in grids]
    objects = np.array([BLANK, 3])
    known = [
        ColumnLabels(np.array([[2], [BLANK]]), objects),
        ColumnLabels(np.full((2, 1), BLANK), objects),
    ]
    found = reader.fields([grid.flatten(1) for grid in grids], known)

    given_object = [grid / grid.sum(1, keepdim=True) for grid in grids]
    prior = (grids[0].sum(1) * grids[1].sum(1)) ** (0.5 / reader.calibration.object_temperature)
    posterior = torch.stack([prior[0] * given_object[0][0, 2], torch.eye(4)[3]])
    posterior /= posterior.sum(1, keepdim=True)
    shade = (given_object[1] * posterior[:, None]).sum(2) ** (
        1 / reader.calibration.columns[1].temperature
    )
    torch.testing.assert_close(found.objects, posterior)
    torch.testing.assert_close(found.attributes[1], shade / shade.sum(1, keepdim=True))


def test_the_marginal_loss_is_the_sum_over_the_grid():
    random = torch.Generator().manual_seed(0)
    attributes, objects = torch.randn(2, 3, generator=random), torch.randn(2, 4, generator=random)
    prior = torch.rand(3, 4, generator=random)
    grid = (attributes[:, :, None] + objects[:, None]).exp() * prior
    expected = torch.stack([grid[0, 1].sum(), grid[1, :, 2].sum()]) / grid.sum((1, 2))
    labels = torch.tensor([[1, BLANK], [BLANK, 2]])
    torch.testing.assert_close(marginal_losses(attributes, objects, prior, labels), -expected.log())


def test_the_ridge_is_scikit_learns_whatever_the_batches():
    features = torch.randn(30, 5, generator=torch.Generator().manual_seed(0))
    labels, ridge = torch.arange(30) % 3, Ridge(5, 3, None)
    for rows in torch.arange(30).split(7):
        ridge.add(features[rows], labels[rows])
    ridge.solve()
    points, targets = torch.nn.functional.normalize(features), torch.eye(3)[labels] - 1 / 3
    plain = linear_model.Ridge(0.5, fit_intercept=False).fit(points, targets).predict(points)
    np.testing.assert_allclose(ridge(features), plain + 1 / 3, atol=1e-5)


def test_search_joins_values_of_several_columns(model, rows):
    truth = {row["image"]: row for row in rows}
    for query in ("pale red dark bars", "shade:dark, colours:pale red, kind:bars"):
        for match in model.search(query, truth, top_k=5).matches:
            row = truth[match.image]
            assert ("pale red" in row["colours"], row["shade"], row["kind"]) == (
                True,
                "dark",
                "bars",
            )
    with pytest.raises(pairsight.InputError, match="knows no 'blu'"):
        model.search("blu bars", truth)
    with pytest.raises(pairsight.InputError, match="two words for one column"):
        model.search("dark light", truth)


def test_the_server_and_the_export_answer_as_the_model_does(model, rows, command, tmp_path):
    photo = rows[3]["image"]
    expected = model.predict(photo, top_k=3)[0].to_dict()
    client = TestClient(create_app(model.predictor()))
    served = client.post("/predict?top_k=3", content=Path(photo).read_bytes()).json()
    assert command("export", model.folder.path, "--out", tmp_path / "onnx")[0] == 0
    script = [sys.executable, tmp_path / "onnx/predict.py", photo]
    exported = json.loads(subprocess.run(script, capture_output=True, check=True).stdout)
    for answer in (served, exported):
        assert answer["object"] == pytest.approx(expected["object"], abs=1e-3)
        for name, choices in expected["attributes"].items():
            assert answer["attributes"][name] == [pytest.approx(c, abs=1e-3) for c in choices]


def test_the_report_has_a_row_for_each_field(model, command, tmp_path):
    assert command("report", model.folder.path, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert '<th scope="row">colours</th><td>mAP</td>' in page
    assert '<th scope="row">shade</th><td>accuracy</td>' in page


def test_a_resumed_run_ends_in_the_same_weights(model, train_tiny, table, tmp_path, monkeypatch):
    def stop(self, _requested):
        if self.position.epoch == 2:
            self.save()
            raise InterruptedRunError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_pause_point", stop)
        with pytest.raises(InterruptedRunError):
            train_tiny(tmp_path, "blend", data=table, refit=True, **OPTIONS)
    resumed = train_tiny(tmp_path, "blend", data=table, refit=True, resume=True, **OPTIONS)
    assert resumed.manifest.checksums == model.manifest.checksums


@pytest.mark.parametrize(("recipe", "flags"), [("deca", ["--partial"]), ("kg-sp", FLAGS)])
def test_other_methods_refuse_before_they_start(command, tmp_path, recipe, flags):
    out = tmp_path / "run"
    status, _, messages = command("train", "unread.csv", "--out", out, "--recipe", recipe, *flags)
    assert (status, out.exists()) == (2, False)
    assert "cannot learn from" in messages


def test_a_column_with_no_value_is_refused(train_tiny, rows, tmp_path):
    with pytest.raises(pairsight.InputError, match="'shade' is blank in every train row"):
        train_tiny(tmp_path, "linear", data=[row | {"shade": ""} for row in rows], **OPTIONS)


@pytest.mark.parametrize("recipe", ["blend", "linear", "kg-sp"])
def test_pairs_are_named_though_no_row_has_one(train_tiny, toy_records, command, tmp_path, recipe):
    halves = [
        (r.path, r.attribute * (i % 2), r.object * (1 - i % 2)) for i, r in enumerate(toy_records)
    ]
    model = train_tiny(tmp_path, recipe, data=halves, partial=True)
    assert model.vocabulary.seen == ()
    assert model.evaluate().images == 0
    assert command("report", tmp_path)[0] == 0
    whole = model.evaluate(world="open", data=[(r.path, *r.pair) for r in toy_records])
    assert whole.accuracy > 75


def test_kg_sp_guesses_a_blank_by_its_feasibility(trained):
    network = pairsight.load(trained("kg-sp").folder.path).network
    method, count = network.method, 400
    torch.nn.init.zeros_(method.object[-1].weight)
    torch.nn.init.constant_(method.object[-1].bias, 20)
    method.note_feasibility(torch.eye(4) - 0.5)
    known, blank = torch.full((count,), 2), torch.full((count,), BLANK)
    batch = Batch(
        ImageFeatures(torch.zeros(count, network.tower.width)), known, blank, blank, count
    )
    method.losses(batch)["object"].backward()
    assert method.object[-1].bias.grad.tolist() == pytest.approx(
        [0.25, 0.25, -0.75, 0.25], abs=0.01
    )


def test_one_pair_a_photo_gets_its_fields_too(trained, toy_records):
    model = trained("blend")
    (result,) = model.predict(toy_records[0].path, top_k=4)
    assert (result.attributes["attribute"][0].name, result.object.name) == toy_records[0].pair
    assert sum(c.probability for c in result.attributes["attribute"]) == pytest.approx(1)
    (fixed,) = model.predict(toy_records[0].path, object="rows")
    assert (fixed.object.name, fixed.object.probability) == ("rows", 1)


def test_a_table_of_ticks_is_read_again_as_it_was_trained(train_tiny, rows, tmp_path):
    names = ("blue", "green", "yellow")
    ticked = [
        {"image": row["image"], "object": row["kind"]}
        | {n: int(n in row["colours"]) for n in names}
        for row in rows
    ]
    table = write_rows(ticked, tmp_path / "ticks.csv")
    model = train_tiny(
        tmp_path / "run", "linear", data=table, several=",".join(names), partial=True
    )
    assert model.evaluate(data=table).columns == model.evaluate().columns
