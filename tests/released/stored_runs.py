"""The stored runs, and what is observed of them: once by release 0.1, and now by the tests."""

import contextlib
import html
import io
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image

from pairsight.cli.app import main

STORED = Path(__file__).with_name("stored")
WRITTEN_IN = "/tmp/pairsight-0.1"
"""Where `STORED` lay when it was written, and so how its absolute paths begin."""

FINISHED = {
    "blend": {"backbone.name": "dinov2"},
    "deca": {"backbone.name": "dinov2"},
    "i2cd": {"backbone.name": "dinov2", "text.name": "bert"},
    "refitted": {"backbone.name": "dinov2"},
    "zero-shot": {"backbone.name": "clip"},
    "outside": {"backbone.name": "dinov2"},
}
"""Each finished run, with the settings that name its pretrained models."""
INTERRUPTED = ("interrupted-default", "interrupted-i2cd", "interrupted-refit")
REPORTED = ("blend", "i2cd")
EXPORTED = ("refitted", "deca")


def run_command(*arguments):
    """Return the output and the messages of a command, which must succeed."""
    output, messages = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(messages):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
    assert not status, messages.getvalue()
    return output.getvalue(), messages.getvalue()


def _open(command, root, name, *arguments):
    """Run a command on a run, telling it where its pretrained models now are."""
    places = [f"--set={k}={root / 'models' / v}" for k, v in FINISHED.get(name, {}).items()]
    device = [] if command == "export" else ["--device=cpu"]
    return run_command(command, root / "runs" / name, *arguments, *places, *device)[0]


def _photos(root):
    return sorted((root / "photos").iterdir())[::37]


def _pair_name(pair):
    return f"{pair['attribute']} {pair['object']}, {'seen' if pair['seen'] else 'unseen'}"


def predictions(root, name, *options):
    """Every candidate's probability, by name, so that near ties may come in either order."""
    lines = _open("predict", root, name, *_photos(root), "--top-k=16", "--format=jsonl", *options)
    return {
        Path(row["image"]).name: {_pair_name(p): p["probability"] for p in row["predictions"]}
        for row in map(json.loads, lines.splitlines())
    }


def evaluation(root, name, world):
    figures = json.loads(
        _open("evaluate", root, name, root / "labels.csv", "--world", world, "--json")
    )
    return {key: value for key, value in figures.items() if isinstance(value, int | float)}


def results(root, name):
    # Fixing the object calibrates anew, from the run's validation.safetensors.
    return {
        "predictions": predictions(root, name),
        "predictions for one object": predictions(root, name, "--object=rows"),
        "closed world": evaluation(root, name, "closed"),
        "open world": evaluation(root, name, "open"),
    }


def report(root, name):
    """The report's headline figures, and its table of the two worlds."""
    out = root / f"{name}.html"
    _open("report", root, name, "--data", root / "labels.csv", "--out", out)
    page = out.read_text(encoding="utf-8")
    cards = re.findall(r'<div class="card"><b[^>]*>([\d.]+)', page)
    rows = re.findall(r"<tr><th>(open|closed)</th>(.*?)</tr>", page)
    figures = {"cards": cards} | {w: re.findall(r"<td>([\d.]+)", cells) for w, cells in rows}
    found = {key: list(map(float, values)) for key, values in figures.items()}
    return found | {"sections": list(map(html.unescape, re.findall("<h2>(.*?)</h2>", page)))}


def export(root, name):
    """The exported graph's probabilities, by the names in its labels.json."""
    import onnxruntime

    out = root / f"{name}-onnx"
    _open("export", root, name, "--out", out)
    labels = json.loads((out / "labels.json").read_text(encoding="utf-8"))
    preprocessing = json.loads((out / "preprocessing.json").read_text(encoding="utf-8"))
    size, photos = (preprocessing["width"], preprocessing["height"]), _photos(root)
    pixels = np.stack([Image.open(p).resize(size, Image.Resampling.NEAREST) for p in photos])
    session = onnxruntime.InferenceSession(out / "model.onnx", providers=["CPUExecutionProvider"])
    rows = session.run(["probabilities"], {"pixels": pixels})[0].tolist()
    return {
        "preprocessing": preprocessing,
        "probabilities": {
            photo.name: dict(zip(map(_pair_name, labels), row, strict=True))
            for photo, row in zip(photos, rows, strict=True)
        },
    }


def resumed(root, name):
    """Finish a run with --resume and no --recipe. Say where it went on, and how it ended."""
    run = root / "runs" / name
    _, messages = run_command("train", root / "labels.csv", "--out", run, "--resume")
    manifest = json.loads((run / "run.json").read_text(encoding="utf-8"))
    history = map(json.loads, (run / "history.jsonl").read_text(encoding="utf-8").splitlines())
    # Starting again would end in the same weights, so only this shows that the checkpoint was read.
    start = re.search(r"Resuming in epoch (\d+), after step (\d+)", messages)
    return {
        "epoch and step resumed at": start and list(map(int, start.groups())),
        "losses": [entry["losses"] for entry in history],
        "best epoch": manifest["best_epoch"],
        "mix": manifest["mix"],
        **results(root, name),
    }
