"""CSV output and the export, on a model whose labels are awkward text."""

import csv
import io
import json
import subprocess
import sys

import pytest

from pairsight.serving.export import check_export_folder

AWKWARD = {"blue": "<script>", "green": "=1+1", "yellow": 'a,"b', "bars": "<img src=x>$x^$"}


@pytest.fixture(scope="module")
def model(train_tiny, toy_records, tmp_path_factory):
    records = [(r.path, *(AWKWARD.get(name, name) for name in r.pair)) for r in toy_records]
    # One label in nine is wrong, so that the model is not sure of everything.
    records = [(p, a, "day" if i % 9 == 4 else o) for i, (p, a, o) in enumerate(records)]
    changes = {"backbone.tune": "adapters", "backbone.tuned_blocks": 1}
    return train_tiny(tmp_path_factory.mktemp("awkward"), "i2cd", changes, data=records)


def test_csv_output_keeps_labels_as_text(model, toy_records, command):
    output = command(
        "predict", model.folder.path, toy_records[0].path, "--format", "csv", "--top-k", 16
    )[1]
    found = {row["attribute"] for row in csv.DictReader(io.StringIO(output))}
    assert found == {"<script>", "'=1+1", 'a,"b', "pale red"}


@pytest.mark.parametrize("case", ["blend", "deca", "i2cd", "fewer patches", "siglip"])
def test_onnx_equals_the_library_without_torch(
    model, trained, train_tiny, models, case, toy_records, tmp_path, command
):
    variants = {
        "fewer patches": {"backbone.patches": 9},
        "siglip": {"backbone.name": models["siglip"], "backbone.size": [24, 32]},
    }
    if case in variants:
        model = train_tiny(tmp_path / "run", "blend", variants[case])
    elif case != "i2cd":
        model = trained(case)
    assert command("export", model.folder.path, "--out", tmp_path / "onnx")[0] == 0
    check_export_folder(tmp_path / "onnx", overwrite=True)
    paths = [record.path for record in toy_records[::37]]
    script = [sys.executable, "-X", "importtime", tmp_path / "onnx/predict.py", *paths]
    process = subprocess.run(script, capture_output=True, text=True, check=True)
    assert not {"torch", "pairsight"} & {line.split()[-1] for line in process.stderr.splitlines()}
    for line, result in zip(process.stdout.splitlines(), model.predict(paths, 3), strict=True):
        expected = [pytest.approx(vars(p), abs=1e-4) for p in result.predictions]
        assert json.loads(line)["predictions"] == expected
