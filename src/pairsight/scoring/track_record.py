"""How often a calibrated model's answers were right in its trials, and what that promises."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.errors import InputError
from pairsight.core.layout import BLANK
from pairsight.core.vocabulary import Indices
from pairsight.metrics.shares import Interval, share_interval
from pairsight.scoring.fields import FieldCalibration, Fields
from pairsight.scoring.forecasts import Forecast
from pairsight.scoring.trials import as_images

_LEAST_ANSWERS = 20
_CAUTION = 0.5
"""In standard errors. The lowest threshold that passes is partly a lucky one."""


@dataclass(frozen=True)
class Threshold:
    """Where answering stops, and the share of answers that it is expected to leave."""

    probability: float
    answered: float

    @property
    def is_supported(self) -> bool:
        """Whether the trials show the target to be within reach at all."""
        return math.isfinite(self.probability)


@dataclass(frozen=True)
class Answers:
    """Answers in trials: one for a photo or, in a column of lists, for each chosen value."""

    trials: Indices
    confidence: NDArray[np.float32]
    correct: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def threshold(self, target: float) -> Threshold:
        """Return the lowest probability from which `target` of the answers are right."""
        order = np.argsort(-self.confidence, kind="stable")
        order = order[self.weights[order] > 0]
        confidence, weights = self.confidence[order], self.weights[order]
        total = weights.cumsum()
        count = total**2 / (weights**2).cumsum()
        # By Laplace's rule, n right answers justify (n + 1) / (n + 2), not 1.
        right = ((weights * self.correct[order]).cumsum() / total * count + 1) / (count + 2)
        passes = right - _CAUTION * np.sqrt(right * (1 - right) / count) >= target
        ends_a_tie = confidence > np.append(confidence[1:], -1)
        if not len(found := np.flatnonzero(passes & ends_a_tie & (count >= _LEAST_ANSWERS))):
            return Threshold(math.inf, 0.0)
        least = 0.0 if found[-1] == len(order) - 1 else float(confidence[found[-1]])
        return Threshold(least, float(total[found[-1]] / total[-1]))

    def accuracy(
        self, clusters: Indices, among: NDArray[np.bool_] | None = None
    ) -> Interval | None:
        """Return the share that is right. Both arguments have an entry for every trial."""
        weights = self.weights if among is None else among[self.trials].astype(np.float64)
        if not weights.any():
            return None
        return share_interval(self.correct, weights, clusters[self.trials])


@dataclass(frozen=True)
class Promise:
    """The thresholds from which a share `target` of the answers should be right."""

    target: float
    pair: Threshold
    columns: dict[str, Threshold]
    object: Threshold
    object_name: str = "object"

    def describe(self) -> list[str]:
        """Say, for the pair and for each field, what to expect."""
        lines = [f"For {100 * self.target:g}% of the answers to be right:"]
        named = [("pair", self.pair), *self.columns.items(), (self.object_name, self.object)]
        for name, own in named:
            lines.append(
                f"  {name}: about {own.answered:.0%} will be answered, from a probability of "
                f"{own.probability:.2f} up."
                if own.is_supported
                else f"  {name}: the labelled photos cannot support this promise, so every answer "
                "is unsure. Lower the target, or label more photos."
            )
        return lines


@dataclass(frozen=True)
class TrackRecord:
    """The answers for the first column's pair, for each column, and for the object."""

    pair: Answers
    columns: dict[str, Answers]
    object: Answers
    object_name: str

    def promise(self, target: float) -> Promise:
        """Choose a threshold for each."""
        if not 0 < target < 1:
            raise InputError(f"The target accuracy is a share below 1, such as 0.95, not {target}.")
        columns = {name: own.threshold(target) for name, own in self.columns.items()}
        pair, object_ = self.pair.threshold(target), self.object.threshold(target)
        return Promise(target, pair, columns, object_, self.object_name)


def track_record(forecast: Forecast, calibration: FieldCalibration) -> TrackRecord:
    """Answer each trial as `predict` would."""
    sample, layout, vocabularies = forecast.sample, forecast.layout, forecast.vocabularies
    if not len(sample):
        none = Answers(sample, np.zeros(0, np.float32), np.zeros(0, bool), np.zeros(0))
        return TrackRecord(none, {c.name: none for c in layout.columns}, none, layout.object)
    reader, count = forecast.reader(calibration), len(vocabularies)
    labels = [forecast.trials.labels(column)[sample] for column in range(count)]
    marks = [own.mask(len(v.attributes)) for own, v in zip(labels, vocabularies, strict=True)]
    leaders, parts = [], []
    for _, joints in reader.joints([as_images(sample)] * count):
        leaders.append(joints[0].max(1))
        parts.append(reader.fields(joints))
    fields = Fields.joined(parts)
    sure_pair, pair = (torch.cat(part).numpy() for part in zip(*leaders, strict=True))
    sure_object, object_ = (part.numpy() for part in fields.objects.max(1))

    def answers(rows: Indices, confidence: np.ndarray, correct: np.ndarray) -> Answers:
        return Answers(sample[rows], confidence, correct, forecast.weights[rows])

    columns = {}
    for number, (column, marked) in enumerate(zip(layout.columns, marks, strict=True)):
        shares = fields.attributes[number].numpy()
        chosen = calibration.columns[number].chosen(fields.attributes[number]).numpy()
        chosen &= marked.any(1, keepdims=True)
        columns[column.name] = answers(np.nonzero(chosen)[0], shares[chosen], marked[chosen])
    objects = labels[0].objects
    known, whole = (np.flatnonzero((objects != BLANK) & m) for m in (True, marks[0].any(1)))
    a, o = vocabularies[0].from_codes(pair[whole]).T
    return TrackRecord(
        answers(whole, sure_pair[whole], marks[0][whole, a] & (o == objects[whole])),
        columns,
        answers(known, sure_object[known], object_[known] == objects[known]),
        layout.object,
    )
