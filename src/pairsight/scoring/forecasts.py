"""Weighing trials so that they stand for new photos, and calibrating a model on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.layout import BLANK, Layout
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.contests import pick_contests
from pairsight.scoring.field_fitting import BIAS_SPREAD, calibrate_fields, minimised
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader
from pairsight.scoring.trials import Replay, Trials, as_images

LEAST_UNSEEN = 0.02
"""Even a full grid of pairs needs a bias, for the pairs that its folds hold out."""
_BARRED = 50_000
_MOST_TRIALS, _MOST_SCORES = 20_000, 200_000_000
_RIVALS = 128
_MOST_WEIGHT = 8.0
"""Times the mean. A few trials of one kind cannot speak for a large share of new photos."""


@dataclass(frozen=True)
class Forecast:
    """Trials as a sample of new photos, of which `unseen_share` show a pair that is new."""

    trials: Trials
    layout: Layout
    vocabularies: Sequence[Vocabulary]
    unseen_share: float
    feasible: NDArray[np.bool_] | None = None
    """Bars some of the first column's pairs, though new photos may show them."""
    listed: NDArray[np.bool_] | None = None
    """In its place, marks the only pairs that new photos show."""
    needs_unseen: bool = False
    """Whether the list has unseen pairs, of which trials of seen ones say nothing."""

    @cached_property
    def unseen_pairs(self) -> Indices:
        """As `Trials.unseen_pairs`."""
        return self.trials.unseen_pairs(self.vocabularies)

    @cached_property
    def sample(self) -> Indices:
        """The trials that count. In content order, the first are a random sample."""
        usable = np.ones(len(self.trials), dtype=bool)
        if self.listed is not None:
            trials, pairs = self.trials.labels(0).cases()
            grid = self.listed.reshape(len(self.vocabularies[0].attributes), -1)
            a, o, is_unseen = *pairs.T, self.unseen_pairs >= 0
            # The list's unseen pairs have no photos, so others of the same words stand for them.
            stands_in = is_unseen[trials] & np.isin(a, grid.nonzero()[0])
            stands_in &= np.isin(o, grid.nonzero()[1])
            fits = (grid[a, o] | stands_in) & (pairs != BLANK).all(1)
            usable = np.isin(np.arange(len(usable)), trials[fits])
            usable &= (usable & is_unseen).any() or not self.needs_unseen
        order = np.argsort(self.trials.rows, kind="stable")
        pairs_in_all = sum(len(own.attributes) * len(own.objects) for own in self.vocabularies)
        return order[usable[order]][: np.clip(_MOST_SCORES // pairs_in_all, 500, _MOST_TRIALS)]

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """One for each of `sample`, with a mean of 1."""
        unseen = self.unseen_pairs[self.sample] >= 0
        if unseen.all() or not unseen.any():
            return np.ones(len(unseen))
        own = unseen.mean()
        share = np.clip(self.unseen_share, 1 - _MOST_WEIGHT * (1 - own), _MOST_WEIGHT * own)
        return np.where(unseen, share / own, (1 - share) / (1 - own))

    def reader(self, calibration: FieldCalibration) -> FieldReader:
        """Return a reader of the trials under a calibration."""
        choosers = []
        for column, vocabulary in enumerate(self.vocabularies):
            pairs = calibration.columns[column].pairs
            listed, feasible = (None, None) if column else (self.listed, self.feasible)
            bank = Replay(self.trials, column, vocabulary, pairs.bias, listed)
            choosers.append(Chooser(bank, vocabulary, replace(pairs, bias=0.0), feasible))
        return FieldReader(choosers, calibration)

    def calibrate_pairs(self, column: int, start: Calibration) -> Calibration:
        """Fit the likeliest bias and temperature, which few trials leave near `start`."""
        vocabulary, parts = self.vocabularies[column], []
        bank = Replay(self.trials, column, vocabulary, allowed=None if column else self.listed)
        models = self.trials.models[self.sample]
        for model in np.unique(models):
            own, weights = self.sample[models == model], self.weights[models == model]
            labels, images = self.trials.labels(column)[own], as_images(own)
            if not len(labels.cases()[0]):
                continue
            known = self.trials.vocabulary_of(model, column, vocabulary)
            contests = pick_contests(bank, known, images, labels, _RIVALS)
            logits = contests.scores(bank.logits(images)).double()
            unseen = contests.unseen & bool(known.seen)
            logits = (logits - logits[:, :1] + start.bias * unseen) / start.temperature
            shares = torch.from_numpy(weights)[contests.photos]
            if self.listed is not None and not column:  # A list's further values may be barred.
                shares = shares * (logits.amax(1) < _BARRED / start.temperature)
            parts.append((contests, logits, unseen, shares))

        def loss(values: torch.Tensor) -> torch.Tensor:
            total = values[0] ** 2 + (values[1] / BIAS_SPREAD) ** 2 / 2
            for contests, logits, unseen, shares in parts:
                total = total + shares @ contests.losses(
                    logits * values[0].exp() + values[1] * unseen
                )
            return total

        log_scale, shift = minimised(loss, 2).tolist()
        temperature = start.temperature * float(np.exp(-log_scale))
        photos = len(np.unique(self.trials.rows[self.sample]))
        return Calibration(start.bias + shift * temperature, temperature, photos)

    def calibrate(self, start: FieldCalibration, lists_are_complete: bool) -> FieldCalibration:
        """Fit each column's pairs, and then the fields."""
        pairs = [self.calibrate_pairs(k, own.pairs) for k, own in enumerate(start.columns)]

        def with_pairs(fields: FieldCalibration) -> FieldCalibration:
            each = zip(fields.columns, pairs, strict=True)
            return replace(fields, columns=tuple(replace(own, pairs=new) for own, new in each))

        # Evenly spaced draws turn the weights into repeats, which the fields' fits can take.
        draws = np.arange(len(self.sample)) + 0.5
        drawn = self.sample[np.searchsorted(self.weights.cumsum(), draws)]
        reader = self.reader(with_pairs(FieldCalibration.unfitted(self.layout, self.vocabularies)))
        labels = [self.trials.labels(column)[drawn] for column in range(len(pairs))]
        images = [as_images(drawn)] * len(pairs)
        return with_pairs(calibrate_fields(reader, images, labels, lists_are_complete))
