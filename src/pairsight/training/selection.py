"""Choosing an epoch, on validation data alone."""

from dataclasses import dataclass
from typing import Any

from pairsight.metrics import Metrics


@dataclass(frozen=True)
class FieldScore:
    """The mean of the fields' accuracies and mAPs, which judges labels that have no AUC."""

    value: float

    def to_dict(self) -> dict[str, Any]:
        """Return it as the history holds it."""
        return {"fields": self.value}


Figures = Metrics | FieldScore


def selection_score(metrics: Figures) -> float:
    """Return the AUC or, for a split with only one kind of image, that kind's accuracy."""
    if isinstance(metrics, FieldScore):
        return metrics.value
    figures = (metrics.auc, metrics.best_seen, metrics.best_unseen)
    return next(figure for figure in figures if figure is not None)


def describe_score(metrics: Figures) -> str:
    """Spell the figure that `selection_score` returns."""
    if isinstance(metrics, FieldScore):
        return f"validation mean of the fields {metrics.value:.1f}"
    figure = "accuracy" if metrics.auc is None else "AUC"
    return f"validation {figure} {selection_score(metrics):.1f}"


@dataclass
class Selection:
    """The best epoch so far. Of equal ones the later is kept, as it has trained for longer."""

    best_score: float = -1.0
    best_epoch: int = 0
    last_gain: int = 0

    def offer(self, epoch: int, score: float) -> bool:
        """Record an epoch's score, and return whether its weights are now the ones to keep."""
        if score > self.best_score:
            self.last_gain = epoch
        if score >= self.best_score:
            self.best_score, self.best_epoch = score, epoch
        return self.best_epoch == epoch

    def is_exhausted(self, epoch: int, patience: int) -> bool:
        """Whether `patience` epochs have passed without a gain. A patience of 0 never runs out."""
        return 0 < patience <= epoch - self.last_gain
