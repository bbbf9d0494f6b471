"""What an assessment gives: figures, and each image's answer."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import Indices
from pairsight.metrics import Metrics
from pairsight.scoring.field_figures import FieldFigures


@dataclass(frozen=True)
class Evaluation(Metrics):
    """`Metrics`, with top-1 figures at the bias and temperature that validation data chose."""

    split: str = ""
    world: str = ""
    candidates: int = 0
    seen_accuracy: float | None = None
    unseen_accuracy: float | None = None
    calibration_error: float | None = None
    bias: float = 0.0
    temperature: float = 1.0
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    accuracy: float | None = None
    """Of the pair, over the seen and the unseen images, and those whose pair is unknown."""
    columns: dict[str, FieldFigures] = field(default_factory=dict)
    """Each attribute column's own figures, and then the object's."""
    groups: dict[str, dict[str, float]] = field(default_factory=dict)
    """For a run that has gained words: `images` and `accuracy`, by what is new in the pair."""
    accuracy_interval: tuple[float, float] | None = None
    accuracy_images: int = 0
    """`images`, and those whose pair the model cannot name."""
    model: Literal["deployed", "first"] = "deployed"
    """The one that `predict` uses or, on a refitted run's own images, the one before it."""
    new_images: int = 0
    unknown_images: int = 0
    unknown_labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """The number of images with each label that the model lacks, by column."""
    left_out: dict[str, int] = field(default_factory=dict)
    """`trained_on`, `copies` and `other_side`: rows of the data that are in no figure."""


@dataclass(frozen=True)
class Answers:
    """Per image, at the operating point."""

    pairs: Indices
    confidence: NDArray[np.float32]
    label_probability: NDArray[np.float32]
    correct: NDArray[np.bool_]
