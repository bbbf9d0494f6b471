"""Calibrating each field on validation images, which all weigh the same."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.contests import pick_contests
from pairsight.scoring.fields import FieldCalibration, FieldReader, ListCalibration, list_evidence

_RIVALS = 256
BIAS_SPREAD = 2.0
"""Of a Gaussian prior, in nats. It keeps the bias finite where validation has no unseen pair."""
_OFFSET_SPREAD = 0.7
_ENOUGH_POSITIVES = 10


def minimised(loss: Callable[[Tensor], Tensor], count: int) -> Tensor:
    """Return the `count` numbers that minimise a smooth loss, searching from 0."""
    values = torch.zeros(count, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([values], max_iter=80, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        total = loss(values)
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(closure)
    return values.detach()


def calibrate_pairs(
    bank: PrototypeBank, vocabulary: Vocabulary, images: Embeddings, labels: ColumnLabels
) -> Calibration:
    """Fit the bias and the temperature under which labels of any form are likeliest."""
    contests = pick_contests(bank, vocabulary, images, labels, _RIVALS)
    logits = contests.scores(bank.logits(images)).double()
    logits = logits - logits[:, :1]
    unseen = contests.unseen & bool(vocabulary.seen)

    def loss(values: Tensor) -> Tensor:
        losses = contests.losses(logits * values[0].exp() + values[1] * unseen)
        return losses.sum() + values[0] ** 2 + (values[1] / BIAS_SPREAD) ** 2 / 2

    log_scale, shift = minimised(loss, 2).tolist()
    temperature = float(np.exp(-log_scale))
    return Calibration(shift * temperature, temperature, len(contests.photos.unique()))


def _temperature(log_probabilities: Tensor, labels: np.ndarray) -> float:
    logits, true = log_probabilities[labels != BLANK], torch.from_numpy(labels[labels != BLANK])
    # No temperature changes the loss of an image whose label is barred.
    possible = logits.gather(1, true[:, None])[:, 0].isfinite()
    logits, true = logits[possible].double().clamp_min(-100), true[possible, None]
    if not len(true) or logits.shape[1] < 2:
        return 1.0
    own, rival = logits.gather(1, true), logits.scatter(1, true, -torch.inf).amax(1, keepdim=True)
    # As in Platt scaling, n right answers justify a confidence of (n + 1) / (n + 2), not 1.
    target = own.lerp(rival, 1 / (len(true) + 2))

    def loss(values: Tensor) -> Tensor:
        scale = values[0].exp()
        return (scale * logits).logsumexp(1).sum() - scale * target.sum() + 2 * values[0] ** 2

    return float((-minimised(loss, 1)).exp())


def _threshold(probabilities: np.ndarray, listed: np.ndarray, complete: bool) -> float:
    """Maximise F1 or, where lists are incomplete, precision times recall, which still ranks."""
    order = np.argsort(-probabilities, kind="stable")
    ranked, hits = probabilities[order], listed[order].cumsum()
    chosen = np.arange(1, len(hits) + 1)
    merit = hits / (chosen + hits[-1]) if complete else hits**2 / chosen
    below = np.append(ranked[1:], 0.0)
    best = int(np.argmax(np.where(ranked > below, merit, -1)))
    return float(ranked[best] + below[best]) / 2


def _lists(log_shares: Tensor, labels: ColumnLabels, complete: bool) -> ListCalibration:
    values = log_shares.shape[1]
    start, listed = ListCalibration.unfitted(values), labels.mask(values)
    if not (filled := listed.any(1)).any():
        return start
    evidence, listed = list_evidence(log_shares[torch.from_numpy(filled)]).double(), listed[filled]
    targets = torch.from_numpy(listed)

    def parts(fitted: Tensor) -> tuple[Tensor, Tensor]:
        slopes = fitted[:2].exp() * fitted.new_tensor(start.slopes)
        return slopes, start.offsets[0] + fitted[2] + fitted[4:]

    def loss(fitted: Tensor) -> Tensor:
        slopes, offsets = parts(fitted)
        # In an incomplete list, a value that is present is written down only some of the time.
        written = 1.0 if complete else (1 + fitted[3]).sigmoid()
        chance = (written * (evidence @ slopes + offsets).sigmoid()).clamp(1e-9, 1 - 1e-9)
        prior = fitted[:4].square().sum() / 4 + (fitted[4:] / _OFFSET_SPREAD).square().sum()
        return prior / 2 - torch.where(targets, chance, 1 - chance).log().sum()

    slopes, offsets = parts(minimised(loss, 4 + values))
    probabilities = (evidence @ slopes + offsets).sigmoid().numpy()
    shared = _threshold(probabilities.ravel(), listed.ravel(), complete)
    thresholds = tuple(
        _threshold(own, marks, complete) if marks.sum() >= _ENOUGH_POSITIVES else shared
        for own, marks in zip(probabilities.T, listed.T, strict=True)
    )
    return ListCalibration(
        (float(slopes[0]), float(slopes[1])), tuple(offsets.tolist()), thresholds
    )


def calibrate_fields(
    reader: FieldReader,
    images: Sequence[Embeddings],
    labels: Sequence[ColumnLabels],
    lists_are_complete: bool = True,
) -> FieldCalibration:
    """Fit the object's temperature, and then each column's, or its values' odds and thresholds."""
    evidence = torch.cat([reader.object_evidence(joints) for _, joints in reader.joints(images)])
    temperature = _temperature(evidence.cpu(), labels[0].objects)
    objects = (evidence / temperature).softmax(1)
    blocks = [reader.log_shares(joints, objects[rows]) for rows, joints in reader.joints(images)]
    columns = []
    for number, own in enumerate(reader.calibration.columns):
        shares = torch.cat([block[number] for block in blocks]).cpu()
        own = replace(own, pairs=reader.choosers[number].calibration)
        if own.lists is None:
            own = replace(own, temperature=_temperature(shares, labels[number].values[:, 0]))
        else:
            own = replace(own, lists=_lists(shares, labels[number], lists_are_complete))
        columns.append(own)
    return FieldCalibration(tuple(columns), temperature)
