"""Naming the pairs in photos."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import ImageFeatures
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.layout import ColumnLabels
from pairsight.core.photos import Photo
from pairsight.features.photo_stream import PhotoStream, Unreadable
from pairsight.methods.interface import Embeddings
from pairsight.model.columns import open_reader
from pairsight.model.network import Network
from pairsight.model.results import ImageResult as ImageResult
from pairsight.model.results import Prediction as Prediction
from pairsight.model.results import likeliest, listed
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.familiarity import Familiarity
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader, Fields
from pairsight.scoring.track_record import Promise, TrackRecord


class Predictor:
    """A network with fixed candidates and their calibration. Threads can share one."""

    def __init__(
        self,
        network: Network,
        bank: PrototypeBank,
        calibration: Calibration,
        allowed: NDArray[np.bool_] | None = None,
        fields: FieldCalibration | None = None,
        familiarity: Familiarity | None = None,
        track_record: Callable[[], TrackRecord] | None = None,
    ) -> None:
        """The bank, its calibration and its mask are the first column's."""
        self.familiarity, self._track_record = familiarity, track_record and cache(track_record)
        self.network, self.bank, self.calibration = network, bank, calibration
        self._fields = fields
        self.allowed = np.ones(len(bank.pairs), dtype=bool) if allowed is None else allowed
        self.seen = network.vocabulary.is_seen(bank.pairs)

    def _first(self) -> Chooser:
        return Chooser(self.bank, self.network.vocabulary, self.calibration, self.allowed)

    @cached_property
    def reader(self) -> FieldReader:
        """Reads the object and every column."""
        return open_reader(self.network, self._fields, self._first())

    @cached_property
    def _streams(self) -> dict[bool, PhotoStream]:
        network = self.network
        workers = network.workers or Workers(str(network.device), "fp32")
        return {cached: PhotoStream(network.tower, workers, cached) for cached in (False, True)}

    def promise(self, target: float) -> Promise:
        """Return the thresholds from which a share `target` of the answers should be right."""
        if self._track_record is None:
            raise InputError("A target accuracy needs a predictor from `Model.predictor`.")
        return self._track_record().promise(target)

    def probabilities(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        """Yield runs of embedded images with a probability for each pair of the bank."""
        first = self._first()
        for rows, logits in self.bank.logits(images):
            yield rows, first.probabilities(logits)

    def embed(self, features: ImageFeatures) -> list[Embeddings]:
        """Embed a batch for every column."""
        return [chooser.bank.embed([features]) for chooser in self.reader.choosers]

    def _best_pairs(self, joint: Tensor, top_k: int) -> list[tuple[Prediction, ...]]:
        names, count = self.network.vocabulary.names, min(top_k, int(self.allowed.sum()))
        # An allowed pair's probability can round to 0, and must still beat a barred one.
        best = joint.cpu().masked_fill(torch.from_numpy(~self.allowed), -1).topk(count)
        return [
            tuple(
                Prediction(*names(self.bank.pairs[column]), value, bool(self.seen[column]))
                for value, column in zip(values, columns, strict=True)
            )
            for values, columns in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def _named(self, joint: Tensor, fields: Fields, top_k: int) -> Iterator[ImageResult]:
        network, columns = self.network, {}
        for number, column in enumerate(network.layout.columns):
            own = fields.attributes[number].cpu(), network.vocabularies[number].attributes
            lists = self.reader.calibration.columns[number].lists
            columns[column.name] = (
                listed(*own, lists.thresholds, top_k) if lists else likeliest(*own, top_k)
            )
        objects = likeliest(fields.objects.cpu(), network.vocabulary.objects, 1)
        for row, pairs in enumerate(self._best_pairs(joint, top_k)):
            attributes = {name: rows[row] for name, rows in columns.items()}
            yield ImageResult("", pairs, object=objects[row][0], attributes=attributes)

    @torch.no_grad()
    def name(
        self, features: ImageFeatures, top_k: int, known: Sequence[ColumnLabels] | None = None
    ) -> list[ImageResult]:
        """Return a result for each image of a batch. The fields allow for any `known` cells."""
        results: list[ImageResult] = []
        for rows, joints in self.reader.joints(self.embed(features)):
            fields = self.reader.fields(joints, known and [own[rows] for own in known])
            results += self._named(joints[0], fields, top_k)
        if self.familiarity is None:
            return results
        ranks = zip(results, self.familiarity(features.pooled), strict=True)
        return [replace(result, familiarity=rank) for result, rank in ranks]

    @torch.no_grad()
    def answer(self, pixels: NDArray[np.uint8], top_k: int) -> list[ImageResult]:
        """Return a result for each image of a (B, H, W, 3) batch."""
        batch = torch.tensor(pixels, device=self.network.device)
        with self.network.autocast():
            features = self.network.tower({PIXELS: batch})
        return self.name(features, top_k)

    def rank(self, pixels: NDArray[np.uint8], top_k: int) -> list[tuple[Prediction, ...]]:
        """Return only the best pairs of `answer`."""
        return [result.predictions for result in self.answer(pixels, top_k)]

    def stream(
        self,
        photos: Iterable[Photo],
        top_k: int = 1,
        min_probability: float | None = None,
        promise: Promise | None = None,
        cache: bool = True,
    ) -> Iterator[ImageResult]:
        """Yield a result per photo, in order. With `cache`, files' features are kept and reused."""
        if top_k < 1 or not 0 <= (min_probability or 0) <= 1:
            raise InputError("top_k must be 1 or more, and min_probability between 0 and 1.")
        for name, result in self._streams[cache].map(partial(self.name, top_k=top_k), photos):
            if isinstance(result, Unreadable):
                yield ImageResult(name, error=result.cause)
                continue
            sure = result.best.probability
            unsure = None if min_probability is None else sure < min_probability
            result = replace(result, image=name, unsure=unsure)
            yield result.under(promise) if promise else result
