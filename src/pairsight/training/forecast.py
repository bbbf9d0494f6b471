"""Saying how long a run should take, from one batch timed on this machine."""

import time

import torch

from pairsight.backbones.image_tower import PIXELS, ImageTower
from pairsight.core.devices import Workers
from pairsight.data.dataset import Dataset, Record
from pairsight.features.extraction import decode, open_stores, pixel_batch_size
from pairsight.model.network import Network
from pairsight.recipes.schema import TrainingSettings
from pairsight.training.budget import PASSES_TO_TRAIN, training_passes
from pairsight.training.reading import reading_work

_TIMED_SIDE = 1024
_FOLD_SHARE = 0.75


def _seconds_per_image(tower: ImageTower, records: list[Record], workers: Workers) -> float:
    count = min(
        pixel_batch_size(tower.preprocessing, workers.device, tower.kept_share), len(records)
    )
    for _ in range(2):  # An engine prepares itself for a batch's shape in the first pass.
        start = time.perf_counter()
        pixels = decode(tower.preprocessing, [record.path for record in records[:count]])
        with workers.autocast():
            tower({PIXELS: workers.send(pixels)}).pooled.cpu()
    return (time.perf_counter() - start) / count


def _seconds_per_operation(device: torch.device) -> float:
    square = torch.ones(_TIMED_SIDE, _TIMED_SIDE, device=device)
    (square @ square).cpu()
    start = time.perf_counter()
    (square @ square).cpu()
    return (time.perf_counter() - start) / (2 * _TIMED_SIDE**3)


@torch.no_grad()
def expected_seconds(
    network: Network, data: Dataset, settings: TrainingSettings, workers: Workers
) -> float:
    """Estimate the time for features that the cache lacks, prompts, epochs and any survey."""
    tower, training, validation = network.tower, data.part("train"), data.part("val")
    missing = 0
    if tower.taps:
        records = data.records if settings.refit else training + validation
        store = next(reversed(open_stores(tower, tower.taps, workers).values()))
        missing = int((store.find([record.digest for record in records]) < 0).sum())
    images = len(training) + bool(settings.refit) * len(data.records)
    passes = missing * tower.frozen_depth / tower.depth
    passes += training_passes(tower.settings, tower.depth, settings.epochs, images, len(validation))
    weights = sum(p.numel() for m in network.methods for p in m.parameters() if p.requires_grad)
    folds = settings.folds * (tower.settings.tune == "none")
    images += int(_FOLD_SHARE * folds * len(data.records if settings.refit else training))
    training_work = 2 * PASSES_TO_TRAIN * weights * settings.epochs * images
    fits = 1 + bool(settings.refit) + folds
    survey_work = network.needs.survey * 2 * tower.width**2 * (images + fits * tower.width)
    survey_work *= len(network.methods)
    return (
        passes * _seconds_per_image(tower, training, workers) / workers.count
        + (training_work + reading_work(network)) * _seconds_per_operation(workers.device)
        + survey_work * _seconds_per_operation(torch.device("cpu"))
    )
