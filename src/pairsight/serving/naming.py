"""Naming several requests' photos in one pass of the backbone, each among its own candidates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import ImageFeatures
from pairsight.model.network import Network
from pairsight.model.predictor import Predictor
from pairsight.model.results import ImageResult


@dataclass(frozen=True)
class Question:
    """One photo's (H, W, 3) bytes, and what its request asks of them."""

    pixels: NDArray[np.uint8]
    predictor: Predictor
    top_k: int


def _select(features: ImageFeatures, rows: list[int]) -> ImageFeatures:
    return features if len(rows) == len(features.pooled) else features.at(rows)


def _shortened(result: ImageResult, top_k: int) -> ImageResult:
    # A column of lists gives `MOST_LISTED` values for any `top_k` that a request may have.
    attributes = {
        name: choices if any(choice.chosen for choice in choices) else choices[:top_k]
        for name, choices in result.attributes.items()
    }
    return replace(result, predictions=result.predictions[:top_k], attributes=attributes)


@torch.no_grad()
def name_together(network: Network, questions: Sequence[Question]) -> list[ImageResult]:
    """Answer each question as if it came alone. Pairs are scored once for each predictor."""
    pixels = torch.from_numpy(np.stack([question.pixels for question in questions]))
    with network.autocast():
        features = network.tower({PIXELS: pixels.to(network.device)})
    groups: dict[Predictor, list[int]] = defaultdict(list)
    for row, question in enumerate(questions):
        groups[question.predictor].append(row)
    results = {}
    for predictor, rows in groups.items():
        most = max(questions[row].top_k for row in rows)
        for row, result in zip(rows, predictor.name(_select(features, rows), most), strict=True):
            top_k = questions[row].top_k
            results[row] = result if top_k == most else _shortened(result, top_k)
    return [results[row] for row in range(len(questions))]
