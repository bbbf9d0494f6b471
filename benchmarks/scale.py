"""How time and memory grow with the number of images."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tiny_models import Shelf

import pairsight
from benchmarks.measuring import Inputs, against, peak_gigabytes, seconds
from pairsight.cli.app import app
from pairsight.data.dataset import DataSettings
from pairsight.data.sources import read_data
from pairsight.data.splits import ensure_split


def _catalogue(folder: Path, count: int) -> Path:
    random, rows = np.random.default_rng(0), ["image,attribute,object"]
    for number, (attribute, object_) in enumerate(random.integers(20, size=(count, 2))):
        name = f"{number // 1000}/{number}.ppm"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"P6 8 8 255 " + random.bytes(192))
        rows.append(f"{name},a{attribute},o{object_}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def _command(*arguments: object) -> None:
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        app(list(map(str, arguments)), standalone_mode=False)


def _stages(inputs: Inputs, count: int) -> dict[str, float]:
    table, run = _catalogue(inputs.scratch / str(count), count), inputs.scratch / f"run-{count}"
    inputs.use_empty_cache()
    times = {"data check": seconds(lambda: _command("data", "check", table))}
    times["splitting"] = seconds(lambda: ensure_split(read_data(table), DataSettings(), 0))
    settings = {"text.words": [], "backbone.size": [8, 8], "width": 32, "hidden": [32, 32, 32]}
    backbone = Shelf(inputs.scratch)["dinov2"]
    model = pairsight.train(table, run, "deca", backbone=backbone, epochs=1, settings=settings)
    times["an epoch"], times["all of train"] = (
        model.folder.read_history()[0]["seconds"],
        model.manifest.seconds,
    )
    times["predict"] = seconds(
        lambda: _command("predict", run, table, "--format=csv", "--no-cache")
    )
    return times


def growth(inputs: Inputs) -> Iterator[str]:
    """Compare 30,000 generated images with 300,000, on a tiny backbone."""
    small, large = _stages(inputs, 30_000), _stages(inputs, 300_000)
    for stage, time in small.items():
        ratio = against(large[stage] / time, most=12)
        yield f"{stage}: {time:.1f} s to {large[stage]:.1f} s, growth {ratio}"
    yield f"GB {against(peak_gigabytes(), most=4)}"
