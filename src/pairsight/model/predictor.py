"""Naming the pairs in photos."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pairsight.backbones.image_tower import PIXELS
from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.layout import ColumnLabels
from pairsight.core.parallel import chunks, map_ahead
from pairsight.core.photos import Photo, UnreadablePhotoError
from pairsight.features.extraction import pixel_batch_size
from pairsight.methods.interface import Embeddings
from pairsight.model.columns import open_reader
from pairsight.model.network import Network
from pairsight.model.results import ImageResult as ImageResult
from pairsight.model.results import Prediction as Prediction
from pairsight.model.results import likeliest, listed
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader, Fields


def _name(photo: Photo) -> str:
    if isinstance(photo, str | os.PathLike):
        return os.fspath(photo)
    if not isinstance(photo, bytes | Image.Image):
        raise InputError(f"An image must be a path, bytes or a PIL image, not {type(photo)}.")
    return str(getattr(photo, "filename", "") or "<image>")


class Predictor:
    """A network with fixed candidates and their calibration. Threads can share one."""

    def __init__(
        self,
        network: Network,
        bank: PrototypeBank,
        calibration: Calibration,
        allowed: NDArray[np.bool_] | None = None,
        fields: FieldCalibration | None = None,
    ) -> None:
        """The bank, its calibration and its mask are the first column's."""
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
        return results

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
        self, photos: Iterable[Photo], top_k: int = 1, min_probability: float | None = None
    ) -> Iterator[ImageResult]:
        """Yield a result per photo, in order, holding only a few batches at a time."""
        if top_k < 1 or not 0 <= (min_probability or 0) <= 1:
            raise InputError("top_k must be 1 or more, and min_probability between 0 and 1.")
        tower = self.network.tower

        def load(photo: Photo) -> tuple[str, NDArray[np.uint8] | str]:
            name = _name(photo)
            try:
                return name, tower.preprocessing(photo)
            except UnreadablePhotoError as error:
                return name, str(error)

        size = pixel_batch_size(tower.preprocessing, self.network.device, tower.kept_share)
        batches = chunks(photos, size)
        for batch in map_ahead(lambda batch: list(map(load, batch)), batches):
            readable = [pixels for _, pixels in batch if not isinstance(pixels, str)]
            answers = iter(self.answer(np.stack(readable), top_k) if readable else ())
            for name, pixels in batch:
                if isinstance(pixels, str):
                    yield ImageResult(name, error=pixels)
                    continue
                result = next(answers)
                sure = result.best.probability
                unsure = None if min_probability is None else sure < min_probability
                yield replace(result, image=name, unsure=unsure)
