"""Scoring the validation split while a network trains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairsight.core.devices import Workers
from pairsight.data.dataset import Dataset
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.model.columns import column_labels
from pairsight.model.embedding import embed_columns
from pairsight.model.network import Network
from pairsight.runs.fingerprint import in_content_order
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.evaluation import candidate_pairs
from pairsight.scoring.field_figures import field_figures
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader
from pairsight.training.divergence import finite_metrics
from pairsight.training.selection import FieldScore, Figures


class Validation:
    """Scores the validation split with the current weights.

    With one pair a photo, the figure is the AUC. Otherwise it is the fields', in the open world.
    """

    def __init__(self, network: Network, data: Dataset, world: str, workers: Workers) -> None:
        self.network, self.workers, vocabulary = network, workers, network.vocabulary
        records = in_content_order(data.part("val"))
        self.images = ImageSet(records, network.tower, workers)
        self.columns = column_labels(records, network.vocabularies)
        self.labels = self.columns[0].cases()[1]
        world = world if network.layout.is_one_pair else "open"
        self.pairs = candidate_pairs(vocabulary, vocabulary.encode(data.pairs("val")), world)

    def embed_columns(self) -> tuple[list[PrototypeBank], list[Embeddings]]:
        """Return each column's prototypes of its candidates, and its embeddings of the images."""
        pairs = [self.pairs, *(own.all_pairs() for own in self.network.vocabularies[1:])]
        banks = list(map(PrototypeBank, self.network.methods, pairs))
        return banks, embed_columns(banks, self.images, self.workers)

    def embed(self) -> tuple[PrototypeBank, Embeddings]:
        """Return the first column's part of `embed_columns`."""
        banks, images = self.embed_columns()
        return banks[0], images[0]

    def judge(
        self,
        banks: Sequence[PrototypeBank],
        images: Sequence[Embeddings],
        part: slice = slice(None),
    ) -> Figures | None:
        """Return the figures of some columns, or None if a score is NaN or infinitely high."""
        network = self.network
        if network.layout.is_one_pair:
            return finite_metrics(banks[0], network.vocabulary, images[0], self.labels)
        layout = replace(network.layout, columns=network.layout.columns[part])
        vocabularies = network.vocabularies[part]
        choosers = [
            Chooser(b, v, Calibration()) for b, v in zip(banks[part], vocabularies, strict=True)
        ]
        reader = FieldReader(choosers, FieldCalibration.unfitted(layout, vocabularies))
        fields = reader.read(images[part])
        if not all(values.isfinite().all() for values in (fields.objects, *fields.attributes)):
            return None
        figures = field_figures(fields, self.columns[part], layout, vocabularies).values()
        values = [value for own in figures if (value := own["all"]["value"]) is not None]
        return FieldScore(float(np.mean(values or [0.0])))

    def __call__(self) -> Figures | None:
        """Embed the images and judge all the columns."""
        return self.judge(*self.embed_columns())
