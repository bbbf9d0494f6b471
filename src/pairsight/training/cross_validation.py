"""Training a model for each fold, and scoring the photos that it left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Indices
from pairsight.data.dataset import Dataset, Record
from pairsight.data.folds import Fold, plan_folds, tie_together
from pairsight.data.near_duplicates import copy_pairs
from pairsight.data.verification import Sketch, stacked
from pairsight.features.images import ImageSet
from pairsight.model.columns import column_labels, open_reader
from pairsight.model.embedding import embed_columns
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs.fingerprint import in_content_order
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.trials import Trials, kept_scores
from pairsight.training import preparation
from pairsight.training.fitting import ready_trainer, vocabularies_after


@dataclass(frozen=True)
class Rows:
    """All of a run's records in content order, and the units that they form."""

    data: Dataset
    records: list[Record]
    units: Indices
    """Shared by a group's photos, and by near-duplicates."""

    @classmethod
    def of(cls, data: Dataset, sketches: dict[bytes, Sketch]) -> "Rows":
        """`sketches` has every photo's."""
        records = in_content_order(data.records)
        copies = copy_pairs(stacked(sketches, (record.digest for record in records)))
        return cls(data, records, tie_together(records, copies))

    def places(self, split: str | None = None) -> Indices:
        """Return the places of one split's records, or of all."""
        return np.flatnonzero([split in (None, record.split) for record in self.records])

    def at(self, places: Indices) -> list[Record]:
        """Return some records."""
        return [self.records[place] for place in places]

    def folds(self, places: Indices, count: int, seed: int) -> list[Fold]:
        """Plan folds over some of the records, in places among all of them."""
        planned = plan_folds(self.at(places), self.units[places], count, seed)
        return [Fold(places[own.training], places[own.own], places[own.guests]) for own in planned]


@dataclass(frozen=True)
class FoldModels:
    """How each fold's model is made: with the choices of the run's first one."""

    recipe: Recipe
    models: PretrainedModels
    workers: Workers
    epochs: int
    mixes: Sequence[Mapping[str, float]] = ()
    """For each column. Without them, a method that has a mix keeps its starting one."""
    calibration: FieldCalibration | None = None
    candidates: Indices | None = None

    def _trials(self, rows: Rows, fold: Fold) -> Trials:
        workers, training, layout = self.workers, rows.at(fold.training), rows.data.layout
        first, *others = vocabularies_after(rows.data, training)
        network = preparation.seeded_network(
            self.recipe, first, self.models, self.candidates, others, layout
        ).place(workers)
        trainer = ready_trainer("fold", self.recipe, network, training, workers)
        trainer.fit(self.epochs)
        preparation.show_survey(network, trainer.runner.images, workers)
        for column, method in enumerate(network.methods):
            if self.mixes:
                network.set_mix(self.mixes[column], "The run", column)
            elif (mixing := method.mixing()) is not None:
                method.mix.copy_(mixing.start)
        places = np.concatenate([fold.own, fold.guests])
        scored, choosers = rows.at(places), open_reader(network, self.calibration).choosers
        images = ImageSet(scored, network.tower, workers)
        return Trials.of(
            choosers,
            embed_columns([chooser.bank for chooser in choosers], images, workers),
            column_labels(scored, network.vocabularies),
            places,
            kept_scores(len(rows.records), len(choosers)),
            len(fold.guests),
        )

    def cross_validate(self, rows: Rows, folds: list[Fold]) -> Trials:
        """Return every fold's trials. Any network on the same `models` is of no use afterwards."""
        parts = []
        for number, fold in enumerate(folds, 1):
            say(f"Cross-validating: fold {number} of {len(folds)}.")
            parts.append(self._trials(rows, fold))
        return Trials.joined(parts)
