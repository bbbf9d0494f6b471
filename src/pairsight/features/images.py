"""A list of image files, served to a tower from the cache where possible."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pairsight.backbones.image_tower import PIXELS, ImageTower
from pairsight.core.batch import ImageFeatures
from pairsight.core.console import progress, say, size_text
from pairsight.core.devices import Workers
from pairsight.core.parallel import map_ahead
from pairsight.core.vocabulary import Indices
from pairsight.data.dataset import Record
from pairsight.features.extraction import decode, extract, open_stores, pixel_batch_size
from pairsight.features.photo_stream import MOST_ADDED_BYTES

_POOLED_BATCH = 1024


def worth_caching(tower: ImageTower, workers: Workers, images: int) -> bool:
    """Whether the cache should take photos that are seen once. Their tokens could fill a disk."""
    stores = open_stores(tower, tower.taps, workers).values() if tower.gives_tokens else ()
    if (size := images * sum(store.row_bytes for store in stores)) > MOST_ADDED_BYTES:
        say(f"Going on without the feature cache, where the patches would fill {size_text(size)}.")
    return size <= MOST_ADDED_BYTES


class ImageSet:
    """The tower's inputs for some records: cached taps if any block is frozen, else pixels."""

    def __init__(
        self, records: Sequence[Record], tower: ImageTower, workers: Workers, cache: bool = True
    ) -> None:
        self.records, self._tower, self._workers = records, tower, workers
        self._rows: dict[str, Indices] = {}
        if tower.taps and cache:
            stores = open_stores(tower, tower.taps, workers)
            paths, digests = [r.path for r in records], [r.digest for r in records]
            self._rows = extract(tower, stores, paths, digests, workers)
            self._values = {tap: store.values() for tap, store in stores.items()}

    def __len__(self) -> int:
        return len(self.records)

    def inputs(self, images: Indices) -> dict[str, Tensor]:
        """Load some images, by position, onto the CPU."""
        if not self._rows:
            paths = [self.records[i].path for i in images]
            return {PIXELS: decode(self._tower.preprocessing, paths)}
        return {
            tap: torch.from_numpy(self._values[tap][rows[images]])
            for tap, rows in self._rows.items()
        }

    def features(self, images: Indices | None = None) -> Iterator[ImageFeatures]:
        """Yield the features of some images, or all, in order and in batches."""
        tower, workers = self._tower, self._workers
        images = np.arange(len(self)) if images is None else images
        heavy = tower.frozen_depth < tower.depth or tower.gives_tokens or not self._rows
        size = (
            pixel_batch_size(tower.preprocessing, workers.device, tower.kept_share)
            if heavy
            else _POOLED_BATCH
        )
        batches = (images[start : start + size] for start in range(0, len(images), size))
        with progress("Embedding images", len(images)) as advance:
            for inputs in (map if self._rows else map_ahead)(self.inputs, batches):
                with torch.no_grad(), workers.autocast():
                    features = tower({name: workers.send(x) for name, x in inputs.items()})
                advance(len(features.pooled))
                yield features
