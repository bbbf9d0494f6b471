"""Writes this folder's stored runs, expected.json and surface.json with release 0.1.

They are a record of that release, so a failing test is never a reason to write them with another.
From the root of a clone:

    git worktree add ../released 5aef42c
    PYTHONPATH=../released/src:tests OMP_NUM_THREADS=1 python -m released.write
"""

import json
import os
import re
import shutil
import signal
import tempfile
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from unittest import mock

import numpy as np
import tiny_models
import torch
from PIL import Image

import pairsight
from pairsight.core.errors import InterruptedRunError
from pairsight.training.loop import Trainer
from released import stored_runs, surface

ROOT = Path(stored_runs.WRITTEN_IN)
RELEASE = Path(pairsight.__file__).parents[2]
COLOURS = {"blue": (70, 90, 190), "green": (70, 170, 90), "pale red": (190, 110, 110)}
COLOURS |= {"yellow": (190, 180, 80)}
_DOWN, _ACROSS = np.indices((8, 16))
PATTERNS = {"bars": _ACROSS // 2 % 2, "day": _DOWN >= 0, "night": _DOWN < 0, "rows": _DOWN // 2 % 2}

_SHARED = {"training.device": "cpu", "training.epochs": 4, "training.learning_rate": 0.01}
_BLEND = _SHARED | {"method.hidden": 8, "method.neighbour_width": 8, "budget.areas": [576, 1024]}
_BLEND |= {"backbone.colour_bins": 3}
_REFIT = _BLEND | {"backbone.size": [32, 32], "backbone.patches": 12, "training.refit": True}
_REFIT |= {"backbone.colour_bins": 2, "method.without": ["linear"]}
_SMALL = _SHARED | {"backbone.size": [16, 16], "backbone.pooled_blocks": 2}
_BERT = str(ROOT / "models/bert")
_DECA = _SMALL | {"method.width": 8, "method.hidden": [16, 16, 16], "method.temperature": 0.1}
_DECA |= {"backbone.standardise": True, "training.epochs": 10, "text.words": [_BERT]}
_DECA |= {"method.dropout": 0.1}
_I2CD = _SMALL | {"text.name": _BERT, "backbone.tuned_blocks": 1, "method.width": 8}
_I2CD |= {"method.flow_blocks": 2, "method.flow_hidden": 8, "method.projection_hidden": 8}
_I2CD |= {"method.temperature": 0.1}
_OUTSIDE = _SMALL | {"text.words": [], "method.width": 8}
# It must learn little, or validation would gain nothing by the filter and keep every pair.
_OUTSIDE |= {"feasibility.table": str(ROOT / "feasibility.csv"), "training.learning_rate": 0.001}
RUNS = {
    "blend": ("default", _BLEND),
    "deca": ("deca", _DECA),
    "i2cd": ("i2cd/ut-zappos-cpu", _I2CD | {"training.epochs": 10}),
    "refitted": ("blend", _REFIT),
    "outside": (ROOT / "additive.toml", _OUTSIDE),
    "interrupted-default": (None, _BLEND),
    "interrupted-i2cd": ("i2cd/ut-zappos-cpu", _I2CD),
    "interrupted-refit": ("blend", _REFIT),
}
STOPS = {
    "interrupted-default": ("first", 6),
    "interrupted-i2cd": ("first", 10),
    "interrupted-refit": ("refit", 2),
}
"""The stage and the step in which Ctrl-C comes."""


def save_models():
    layers = tiny_models.LAYERS
    layers |= {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    folders = {name: ROOT / "models" / name for name in ("dinov2", "bert", "clip")}
    for folder in folders.values():
        folder.mkdir(parents=True)
    torch.manual_seed(0)
    patches = {"image_size": 16, "patch_size": 8, "mlp_ratio": 1, "initializer_range": 0.1}
    tiny_models._save_vision("dinov2", **layers, **patches)(folders["dinov2"])
    shallow = layers | {"num_hidden_layers": 1}
    tiny_models.save_clip(folders["clip"], shallow, shallow, projection=8, image_size=16)
    layers["max_position_embeddings"] = 64
    tiny_models._save_bert(folders["bert"])


def draw_photos():
    """Noisy enough that few figures reach 100, where a change could hide."""
    (ROOT / "photos").mkdir()
    random, rows = np.random.default_rng(0), ["image,attribute,object"]
    for colour, pattern, number in product(COLOURS, PATTERNS, range(6)):
        pixels = np.empty((16, 16, 3))
        pixels[:8] = random.normal(COLOURS[colour], 20)
        pixels[8:] = random.normal(70, 20) + 110 * PATTERNS[pattern][..., None]
        pixels = (pixels + random.normal(0, 12, pixels.shape)).clip(0, 255).astype("uint8")
        name = f"photos/{colour.replace(' ', '-')}-{pattern}-{number}.png"
        Image.fromarray(pixels // 32 * 32).save(ROOT / name, optimize=True)
        rows.append(f"{name},{colour},{pattern}")
    (ROOT / "labels.csv").write_text("\n".join(rows) + "\n")


def copy_the_guides_method():
    guide = (RELEASE / "docs/adding-a-method.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        (ROOT / name).write_text(code)


def write_feasibility(model):
    """Rate highest the pairs that validation holds, so that the filter removes others."""
    held = set(model.folder.read_images(model.manifest).pairs("val"))
    rows = [f"{a},{o},{int((a, o) in held)}\n" for a, o in product(COLOURS, PATTERNS)]
    (ROOT / "feasibility.csv").write_text("attribute,object,score\n" + "".join(rows))


def train(name):
    (recipe, settings), steps, step = RUNS[name], count(1), Trainer._step
    stage, last = STOPS.get(name, (None, None))

    def step_until_stopped(trainer, *arguments):
        if trainer.position.stage == stage and next(steps) == last:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    out, backbone = ROOT / "runs" / name, ROOT / "models/dinov2"
    with mock.patch.object(Trainer, "_step", step_until_stopped), suppress(InterruptedRunError):
        pairsight.train(ROOT / "labels.csv", out, recipe, backbone=backbone, settings=settings)


def write_runs():
    save_models()
    draw_photos()
    copy_the_guides_method()
    for name in RUNS:
        if name == "outside":
            write_feasibility(pairsight.load(ROOT / "runs/blend"))
        train(name)
    pairsight.zero_shot(COLOURS, PATTERNS, ROOT / "runs/zero-shot", backbone=ROOT / "models/clip")
    shutil.rmtree(stored_runs.STORED, ignore_errors=True)
    shutil.copytree(ROOT, stored_runs.STORED, ignore=shutil.ignore_patterns(".*", "__pycache__"))


def write_expected():
    observations = {
        stored_runs.results: stored_runs.FINISHED,
        stored_runs.report: stored_runs.REPORTED,
        stored_runs.export: stored_runs.EXPORTED,
        stored_runs.resumed: stored_runs.INTERRUPTED,
    }
    expected = {
        observe.__name__: {name: observe(ROOT, name) for name in names}
        for observe, names in observations.items()
    }
    rounded = json.loads(json.dumps(expected), parse_float=lambda x: float(f"{float(x):.6g}"))
    Path(__file__).with_name("expected.json").write_text(json.dumps(rounded, indent=1) + "\n")


def main():
    if not (RELEASE / "src/pairsight/inference/run_folder.py").exists():
        raise SystemExit(__doc__)
    ROOT.mkdir()
    try:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PAIRSIGHT_CACHE"] = cache
            write_runs()
            write_expected()
            model = pairsight.load(ROOT / "runs/outside")
            surface.write_snapshot(surface.describe(model, ROOT / "additive.toml"))
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
