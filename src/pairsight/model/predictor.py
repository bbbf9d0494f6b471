"""Naming the pairs in photos."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pairsight.backbones.image_tower import PIXELS
from pairsight.core.errors import InputError
from pairsight.core.parallel import chunks, map_ahead
from pairsight.core.photos import Photo, UnreadablePhotoError
from pairsight.features.extraction import pixel_batch_size
from pairsight.methods.interface import Embeddings
from pairsight.model.network import Network
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration


@dataclass(frozen=True)
class Prediction:
    """One candidate for one image."""

    attribute: str
    object: str
    probability: float
    seen: bool


@dataclass(frozen=True)
class ImageResult:
    """An image's likeliest pairs, best first, or why it could not be read."""

    image: str
    predictions: tuple[Prediction, ...] = ()
    error: str | None = None
    unsure: bool | None = None
    """Whether the best probability is below `min_probability`, if one was given."""

    @property
    def best(self) -> Prediction:
        """The likeliest pair. For an unreadable image, this raises the error."""
        if self.error is not None:
            raise InputError(f"{self.image}: {self.error}")
        return self.predictions[0]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `predict --format jsonl` prints."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        unsure = {} if self.unsure is None else {"unsure": self.unsure}
        return {"image": self.image, "predictions": list(map(asdict, self.predictions)), **unsure}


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
    ) -> None:
        self.network, self.bank, self.calibration = network, bank, calibration
        self.allowed = np.ones(len(bank.pairs), dtype=bool) if allowed is None else allowed
        self.seen = network.vocabulary.is_seen(bank.pairs)

    def probabilities(self, images: Embeddings) -> Iterator[tuple[slice, Tensor]]:
        """Yield runs of embedded images with a probability for each pair of the bank."""
        barred, seen = (
            torch.from_numpy(m).to(self.network.device) for m in (~self.allowed, self.seen)
        )
        for rows, logits in self.bank.logits(images):
            yield rows, self.calibration.probabilities(logits.masked_fill(barred, -torch.inf), seen)

    @torch.no_grad()
    def rank(self, pixels: NDArray[np.uint8], top_k: int) -> list[tuple[Prediction, ...]]:
        """Return the best pairs for a (B, H, W, 3) batch."""
        batch = torch.tensor(pixels, device=self.network.device)
        with self.network.autocast():
            features = self.network.tower({PIXELS: batch})
        names, count = self.network.vocabulary.names, min(top_k, int(self.allowed.sum()))
        barred = torch.from_numpy(~self.allowed)
        ranked = []
        for _, block in self.probabilities(self.bank.embed([features])):
            # An allowed pair's probability can round to 0, and must still beat a barred one.
            best = block.cpu().masked_fill(barred, -1).topk(count)
            for values, columns in zip(best.values.tolist(), best.indices.tolist(), strict=True):
                ranked.append(
                    tuple(
                        Prediction(*names(self.bank.pairs[column]), value, bool(self.seen[column]))
                        for value, column in zip(values, columns, strict=True)
                    )
                )
        return ranked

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
            ranked = iter(self.rank(np.stack(readable), top_k) if readable else ())
            for name, pixels in batch:
                if isinstance(pixels, str):
                    yield ImageResult(name, error=pixels)
                    continue
                best = next(ranked)
                unsure = None if min_probability is None else best[0].probability < min_probability
                yield ImageResult(name, best, unsure=unsure)
