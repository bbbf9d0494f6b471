"""Seen against unseen accuracy, as a bias on the unseen pairs varies."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.metrics.leaders import NO_COLUMN, Leaders

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# The published evaluators' constants, kept so that figures compare with the papers'.
END_BIAS = 1000.0
BIAS_MARGIN = 1e-4
BIAS_STEPS = 20


@dataclass(frozen=True)
class Curve:
    """Accuracies in percent, at ascending biases."""

    bias: Floats
    seen: Floats
    unseen: Floats

    @property
    def harmonic_mean(self) -> Floats:
        """The harmonic mean of the two accuracies at each point."""
        return 2 * self.seen * self.unseen / np.maximum(self.seen + self.unseen, 1e-12)

    @property
    def area(self) -> float:
        """The area under the points by the trapezoid rule, in percent."""
        # Unseen images that no bias makes wrong would leave the curve's left end in the air.
        flat_start = self.unseen[0] * self.seen[0] / 100
        sloped = np.sum(np.diff(self.unseen) * (self.seen[1:] + self.seen[:-1])) / 200
        return float(sloped + flat_start)


@dataclass(frozen=True)
class Outcomes:
    """For each image, the bias at which it turns right (if unseen) or wrong (if seen)."""

    is_seen: Flags
    turn: Floats
    wins_tie: Flags
    gap: Floats
    """The k-th best seen score less the true pair's: where the standard biases come from.

    With fewer than k seen candidates there is no such score, and this is `turn`.
    """

    @classmethod
    def of(
        cls, seen: Leaders, unseen: Leaders, labels: torch.Tensor, is_seen: torch.Tensor, top_k: int
    ) -> "Outcomes":
        """Compare each true pair with the one rival that can push it out of the top k."""

        def pick(first: Leaders, second: Leaders) -> Leaders:
            return Leaders(
                torch.where(is_seen[:, None], first.scores, second.scores)[:, :top_k],
                torch.where(is_seen[:, None], first.columns, second.columns)[:, :top_k],
            )

        own, other = pick(seen, unseen), pick(unseen, seen)
        leads, place = (own.columns == labels[:, None]).max(dim=1)
        true = own.scores.gather(1, place[:, None])[:, 0]
        rival_place = (top_k - 1 - place)[:, None]
        lead = true - other.scores.gather(1, rival_place)[:, 0]
        lead = torch.where(leads, lead, -torch.inf)
        turn, last_seen = torch.where(is_seen, lead, -lead), seen.scores[:, top_k - 1]
        return cls(
            is_seen=is_seen.numpy(),
            turn=turn.numpy(),
            wins_tie=(labels < other.columns.gather(1, rival_place)[:, 0]).numpy(),
            gap=torch.where(last_seen > -torch.inf, last_seen - true, turn).numpy(),
        )

    def __getitem__(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(self.is_seen[rows], self.turn[rows], self.wins_tie[rows], self.gap[rows])

    def correct(self, bias: float) -> Flags:
        """Mark the images that are right at one bias."""
        clear = np.where(self.is_seen, bias < self.turn, bias > self.turn)
        return clear | (self.wins_tie & (self.turn == bias))

    def accuracy(self, bias: float, seen: bool) -> float | None:
        """Return the accuracy on seen or on unseen images, if there are any."""
        group = self.is_seen == seen
        return 100 * float(self.correct(bias)[group].mean()) if group.any() else None

    def standard_curve(self) -> Curve:
        """Return the 20-odd points from which papers compute their figures."""
        gaps = np.sort(self.gap[self.correct(END_BIAS) & ~self.is_seen]) - BIAS_MARGIN
        biases = np.append(gaps[:: max(len(gaps) // BIAS_STEPS, 1)], END_BIAS).clip(-1e10)
        correct = np.stack([self.correct(bias) for bias in biases])
        seen, unseen = correct[:, self.is_seen].mean(1), correct[:, ~self.is_seen].mean(1)
        return Curve(biases, 100 * seen, 100 * unseen)

    def exact_curve(self) -> Curve:
        """Return a point on every step of the staircase, from a bias of -inf to +inf."""
        turns = np.unique(self.turn[np.isfinite(self.turn)])
        biases = np.concatenate([[-np.inf], (turns[1:] + turns[:-1]) / 2, [np.inf]])
        # Counting from the lower edge of each step is exact even between adjacent floats.
        edges = np.concatenate([[-np.inf], turns if len(turns) else [0.0]])
        seen, unseen = np.sort(self.turn[self.is_seen]), np.sort(self.turn[~self.is_seen])
        lost, won = np.searchsorted(seen, edges, "right"), np.searchsorted(unseen, edges, "right")
        return Curve(biases, 100 * (1 - lost / len(seen)), 100 * won / len(unseen))


@dataclass(frozen=True)
class Metrics:
    """Figures in percent. One that the images cannot give is None, and `notes` says why."""

    images: int
    seen_images: int
    unseen_images: int
    top_k: int
    auc: float | None = None
    best_seen: float | None = None
    best_unseen: float | None = None
    best_hm: float | None = None
    best_hm_bias: float | None = None
    auc_exact: float | None = None
    attribute_accuracy: float | None = None
    object_accuracy: float | None = None
    notes: tuple[str, ...] = ()
    curve: Curve | None = field(default=None, repr=False, compare=False)
    exact_curve: Curve | None = field(default=None, repr=False, compare=False)
    outcomes: Outcomes | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return all but the arrays, ready for JSON."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}


def _primitive_accuracies(
    best: Leaders, labels: torch.Tensor, pairs: torch.Tensor
) -> dict[str, float]:
    exists = best.columns != NO_COLUMN
    matches = (pairs[best.columns * exists] == pairs[labels][:, None]) & exists[..., None]
    attribute, object_ = (100 * matches.any(1).double().mean(0)).tolist()
    return {"attribute_accuracy": attribute, "object_accuracy": object_}


def summarise(
    seen: Leaders,
    unseen: Leaders,
    labels: torch.Tensor,
    is_seen: torch.Tensor,
    top_k: int,
    pairs: torch.Tensor | None = None,
) -> Metrics:
    """Compute every metric from each image's best seen and best unseen candidates."""
    outcomes = Outcomes.of(seen, unseen, labels, is_seen, top_k)
    seen_images = int(is_seen.sum())
    figures: dict[str, Any] = {}
    if pairs is not None:
        best = seen.merge(unseen)
        best = Leaders(best.scores[:, :top_k], best.columns[:, :top_k])
        figures |= _primitive_accuracies(best, labels, pairs)
    if 0 < seen_images < len(labels):
        curve, exact = outcomes.standard_curve(), outcomes.exact_curve()
        figures |= {
            "auc": curve.area,
            "best_seen": float(curve.seen.max()),
            "best_unseen": float(curve.unseen.max()),
            "best_hm": float(curve.harmonic_mean.max()),
            "best_hm_bias": float(curve.bias[curve.harmonic_mean.argmax()]),
            "auc_exact": exact.area,
            "curve": curve,
            "exact_curve": exact,
        }
    else:
        present, absent = ("seen", "unseen") if seen_images else ("unseen", "seen")
        bias = -1e30 if seen_images else 1e30
        figures[f"best_{present}"] = outcomes.accuracy(bias, seen=bool(seen_images))
        figures["notes"] = (
            f"No image has a pair that is {absent}, so there is no {absent} accuracy, HM or AUC.",
        )
    return Metrics(
        len(labels), seen_images, len(labels) - seen_images, top_k, outcomes=outcomes, **figures
    )
