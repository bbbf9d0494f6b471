"""From image files to features and predictions."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image

import pairsight
from benchmarks.measuring import Inputs, against, matrix_peak, seconds
from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.data.dataset import Dataset, Record
from pairsight.data.sources import read_data
from pairsight.features.extraction import decode, pixel_batch_size
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.recipes.resolving import load_recipe


def _tower(recipe: str, size: list[int]) -> ImageTower:
    settings = load_recipe(recipe, {"backbone.size": size}).backbone
    return ImageTower(find_weights(settings.name), settings).eval()


def _rates(inputs: Inputs, tower: ImageTower, records: list[Record]) -> tuple[float, float]:
    """Return images a second from files to a cold cache, and through the bare model."""
    workers = Workers("cpu")
    size = pixel_batch_size(tower.preprocessing, workers.device, tower.kept_share)
    pixels = decode(tower.preprocessing, [record.path for record in records[:size]])
    tower.frozen(pixels, tower.taps)
    ours, bare, batches = 0.0, 0.0, len(records) // size

    def extract() -> None:
        inputs.use_empty_cache()
        ImageSet(verify_once(Dataset("", records))[0].records, tower, workers)

    # Taking turns keeps a change in the machine's load from falling on one side.
    for _ in range(2):
        ours += seconds(extract)
        bare += seconds(lambda: [tower.frozen(pixels, tower.taps) for _ in range(batches)])
    return 2 * len(records) / ours, 2 * batches * size / bare


def benchmark_photos(inputs: Inputs) -> Iterator[str]:
    """Extract 290 UT-Zappos photos with each standard backbone."""
    records = read_data(inputs.ut_zappos).records[::100][:290]
    for recipe, size in (("deca/ut-zappos", [224, 224]), ("linear", [98, 140])):
        tower = _tower(recipe, size)
        ours, bare = _rates(inputs, tower, records)
        yield f"{tower.weights.name}: {ours:.1f} images/s, bare forward pass {bare:.1f}"
        yield f"times the bare pass {against(bare / ours, most=1.15)}"


def large_photos(inputs: Inputs) -> Iterator[str]:
    """Check and extract 12-megapixel JPEGs."""
    random, records = np.random.default_rng(0), []
    for number in range(58):
        path = str(inputs.scratch / f"{number}.jpg")
        noise = Image.fromarray(random.integers(256, size=(300, 400, 3), dtype=np.uint8))
        noise.resize((4000, 3000), Image.Resampling.BILINEAR).save(path, quality=90)
        records.append(Record(path, "a", "o"))
    ours, bare = _rates(inputs, _tower("linear", [98, 140]), records)
    whole = 8 / seconds(lambda: [Image.open(r.path).resize((140, 98)) for r in records[:8]])
    plain = 1 / (1 / whole + 1 / bare)
    yield f"{ours:.1f} images/s; decoding in full {plain:.1f}; bare forward pass {bare:.1f}"


@torch.no_grad()
def _predict_rate(model: pairsight.Model, paths: list[str]) -> float:
    model.predict(paths[:8], cache=False)
    return len(paths) / seconds(lambda: model.predict(paths, cache=False))


def prediction(inputs: Inputs) -> Iterator[str]:
    """Predict on UT-Zappos photos with `fast`'s network."""
    records = read_data(inputs.ut_zappos).records[::58][:500]
    rows = [(record.path, *record.pair) for record in records]
    # These few images would earn more patches than the whole benchmark does.
    settings = {"budget.minutes": load_recipe("fast").budget.minutes / 58}
    model = pairsight.train(rows, inputs.scratch / "run", "fast", epochs=1, settings=settings)
    rate, peak = _predict_rate(model, [record.path for record in records]), matrix_peak()
    yield f"{rate:.1f} images/s at a matrix peak of {peak:.0f} GFLOP/s"
    yield f"scaled to a peak of 148 {against(rate * 148 / peak, least=25)}"
