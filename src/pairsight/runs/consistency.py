"""Checks of a run's files by their content, which is all that format 1 allows.

Each raises a `ValueError` that gives the cause.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset
from pairsight.runs.fingerprint import data_fingerprint
from pairsight.runs.manifest import Manifest
from pairsight.scoring.calibration import Calibration


def _lacking(tables: dict[str, Any], requested: dict[str, Any]) -> Iterator[str]:
    for key, value in requested.items():
        if key not in tables:
            yield key
        elif isinstance(value, dict) and isinstance(tables[key], dict):
            yield from (f"{key}.{inner}" for inner in _lacking(tables[key], value))


def check_recipe(tables: dict[str, Any], manifest: Manifest) -> None:
    """Require every requested key, as a default would silently stand in for a lost one."""
    # A run that fell back has used that table up.
    requested = {name: table for name, table in manifest.requested.items() if name != "fallback"}
    if key := next(_lacking(tables, requested), None):
        raise ValueError(f"it lacks {key}")


def check_vocabulary(vocabulary: Vocabulary, data: Dataset | None) -> None:
    """Require the order in which it was written, and the labels of the run's images."""
    for listed in (vocabulary.attributes, vocabulary.objects, vocabulary.seen):
        if not all(map(operator.lt, listed, listed[1:])):
            raise ValueError("its entries are out of order")
    if data is not None and vocabulary != data.vocabulary():
        raise ValueError("it does not hold the labels of the run's images")


def check_images(data: Dataset, manifest: Manifest) -> None:
    """Require the images, labels and sides that the run was trained on."""
    if manifest.data_fingerprint not in (None, data_fingerprint(data)):
        raise ValueError("it does not list the images that the run was made from")


def check_history(history: list[dict[str, Any]], manifest: Manifest) -> None:
    """Require each epoch in turn, up to the kept one at least."""
    for number, entry in enumerate(history, 1):
        if entry["epoch"] != number or not {"loss", "validation", "seconds"} <= set(entry):
            raise ValueError(f"line {number} is not epoch {number}")
    if len(history) < manifest.best_epoch:
        raise ValueError(f"it ends before epoch {manifest.best_epoch}, which the run kept")


def check_calibration(calibration: Calibration) -> None:
    """Require numbers that give probabilities."""
    if not (math.isfinite(calibration.bias) and 0 < calibration.temperature < math.inf):
        raise ValueError("it needs a finite bias and a finite temperature above 0")
