"""Features of a stream of photos, any of which may be unreadable, through the cache."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pairsight.backbones.image_tower import HALF_MAX, PIXELS, ImageTower
from pairsight.core.batch import ImageFeatures
from pairsight.core.console import say, size_text
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError, PairsightError
from pairsight.core.files import file_digest
from pairsight.core.parallel import chunks, map_ahead
from pairsight.core.photos import Photo, UnreadablePhotoError
from pairsight.data.verification import read_unchanged
from pairsight.features.cache import FeatureStore, require_space
from pairsight.features.extraction import open_stores, pixel_batch_size

Result = TypeVar("Result")
MOST_ADDED_BYTES = 4_000_000_000
_LARGEST_HASHED = 100_000_000


@dataclass(frozen=True)
class Unreadable:
    """Stands in a stream for the result of a photo that could not be read."""

    cause: str


@dataclass
class _Batch:
    """Each photo's place is a key of exactly one of `faults`, `cached` and `pixels`."""

    names: list[str]
    digests: dict[int, bytes] = field(default_factory=dict)
    faults: dict[int, Unreadable] = field(default_factory=dict)
    cached: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)
    pixels: dict[int, NDArray[np.uint8]] = field(default_factory=dict)


def _name(photo: Photo) -> str:
    if isinstance(photo, str | os.PathLike):
        return os.fspath(photo)
    if not isinstance(photo, bytes | Image.Image):
        raise InputError(f"An image must be a path, bytes or a PIL image, not {type(photo)}.")
    return str(getattr(photo, "filename", "") or "<image>")


def _digest(photo: Photo) -> bytes | None:
    """Identify an ordinary file. What is wrong with any other is left for decoding to say."""
    if not isinstance(photo, str | os.PathLike) or not os.path.isfile(photo):
        return None
    try:
        return file_digest(os.fspath(photo)) if os.path.getsize(photo) < _LARGEST_HASHED else None
    except OSError:
        return None


class PhotoStream:
    """Runs a tower over photos, holding only a few batches at a time."""

    def __init__(self, tower: ImageTower, workers: Workers, cache: bool = True) -> None:
        self._tower, self._workers, self._uses_cache = tower, workers, cache and bool(tower.taps)
        self._room = MOST_ADDED_BYTES

    @cached_property
    def _stores(self) -> dict[str, FeatureStore]:
        if not self._uses_cache:
            return {}
        stores = open_stores(self._tower, self._tower.taps, self._workers)
        try:
            for store in stores.values():
                store.find([])
        except OSError as error:
            say(f"Going on without the feature cache, as {error.filename} cannot be read.")
            return {}
        return stores

    def _load(self, photos: list[Photo], stores: dict[str, FeatureStore]) -> _Batch:
        batch = _Batch(list(map(_name, photos)))
        if stores:
            batch.digests = {i: digest for i, p in enumerate(photos) if (digest := _digest(p))}
        if batch.digests:
            rows = {tap: store.find(list(batch.digests.values())) for tap, store in stores.items()}
            values = {tap: store.values() for tap, store in stores.items()}
            for number, i in enumerate(batch.digests):
                if all(0 <= found[number] < len(values[tap]) for tap, found in rows.items()):
                    batch.cached[i] = {tap: values[tap][rows[tap][number]] for tap in stores}
        for i, photo in enumerate(photos):
            if i in batch.cached:
                continue
            try:
                known = batch.digests.get(i)
                content = read_unchanged(batch.names[i], known) if known else photo
                batch.pixels[i] = self._tower.preprocessing(content)
            except UnreadablePhotoError as error:
                batch.faults[i] = Unreadable(str(error))
            except InputError:
                batch.faults[i] = Unreadable("changed while it was being read. Run again.")
        return batch

    def _keep(self, digests: list[bytes], taps: dict[str, np.ndarray]) -> None:
        size = len(digests) * sum(store.row_bytes for store in self._stores.values())
        try:
            if size > self._room:
                raise PairsightError(f"One command adds up to {size_text(MOST_ADDED_BYTES)} to it.")
            require_space(size)
            for tap, store in self._stores.items():
                store.append(digests, taps[tap])
            self._room -= size
        except (PairsightError, OSError) as error:
            say(f"Going on without adding to the feature cache. {error}")
            self._room = 0

    def _from_pixels(self, batch: _Batch) -> dict[str, Tensor]:
        pixels = self._workers.send(torch.from_numpy(np.stack(list(batch.pixels.values()))))
        places = [number for number, i in enumerate(batch.pixels) if i in batch.digests]
        if not places:
            return {PIXELS: pixels}
        frozen = self._tower.frozen(pixels, self._tower.taps)
        # Rounded as the cache rounds them, so that a second look gives the same answer.
        taps = {
            tap: frozen[tap].float().clamp(-HALF_MAX, HALF_MAX).cpu().numpy().astype(store.dtype)
            for tap, store in self._stores.items()
        }
        if self._room:
            digests = [batch.digests[i] for i in batch.pixels if i in batch.digests]
            self._keep(digests, {tap: values[places] for tap, values in taps.items()})
        return {tap: self._workers.send(torch.from_numpy(values)) for tap, values in taps.items()}

    def _from_cache(self, batch: _Batch) -> dict[str, Tensor]:
        stacks = {
            tap: np.stack([own[tap] for own in batch.cached.values()]) for tap in self._stores
        }
        return {tap: self._workers.send(torch.from_numpy(stack)) for tap, stack in stacks.items()}

    def map(
        self, function: Callable[[ImageFeatures], Sequence[Result]], photos: Iterable[Photo]
    ) -> Iterator[tuple[str, Result | Unreadable]]:
        """Yield each photo's name, in order, with its part of the function's result on a batch."""
        tower, stores = self._tower, self._stores
        size = pixel_batch_size(tower.preprocessing, self._workers.device, tower.kept_share)
        for batch in map_ahead(lambda own: self._load(own, stores), chunks(photos, size)):
            results: dict[int, Result | Unreadable] = {**batch.faults}
            for own, inputs in (
                (batch.cached, self._from_cache),
                (batch.pixels, self._from_pixels),
            ):
                if own:
                    with torch.no_grad():
                        with self._workers.autocast():
                            features = tower(inputs(batch))
                        results.update(zip(own, function(features), strict=True))
            yield from ((name, results[i]) for i, name in enumerate(batch.names))
