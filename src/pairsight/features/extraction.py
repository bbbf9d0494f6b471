"""Filling the feature cache."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from pairsight.backbones.image_tower import ImageTower
from pairsight.core.console import progress, say
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError, PairsightError
from pairsight.core.parallel import chunks, map_ahead
from pairsight.core.photos import Preprocessing, UnreadablePhotoError
from pairsight.data.verification import read_unchanged
from pairsight.features.cache import FeatureStore, cache_folder, require_space

_HALF_MAX = 65504.0


def pixel_batch_size(
    preprocessing: Preprocessing, device: torch.device, kept_share: float = 1.0
) -> int:
    """Choose a batch whose activations stay in a CPU's caches, or that keeps a GPU busy."""
    budget = 400_000 if device.type == "cpu" else 6_400_000
    # The stem sees the whole photo, so dropped patches earn at most twice the batch.
    pixels = preprocessing.height * preprocessing.width * max(kept_share, 0.5)
    return min(max(int(budget / pixels), 1), 256)


def decode(
    preprocessing: Preprocessing, paths: Sequence[str], digests: Sequence[bytes] | None = None
) -> Tensor:
    """Return (B, H, W, 3) bytes. With `digests`, a file that has changed since is an error."""
    arrays = []
    for number, path in enumerate(paths):
        try:
            arrays.append(preprocessing(read_unchanged(path, digests[number]) if digests else path))
        except UnreadablePhotoError as error:
            raise InputError(f"{path}: {error}") from error
    return torch.from_numpy(np.stack(arrays))


def open_stores(tower: ImageTower, taps: list[str], workers: Workers) -> dict[str, FeatureStore]:
    """Return the store of each tap."""
    example = tower.frozen(tower.blank(), taps, plainly=True)
    key: dict[str, object] = {
        "weights": tower.weights.fingerprint,
        "config": tower.weights.config,
        "preprocessing": asdict(tower.preprocessing),
        "precision": workers.precision,
    }
    if tower.patches:
        key["patches"] = tower.patches
    if tower.engine != "exact":
        key["engine"] = tower.engine
    if tower.frozen_blocks.merges:
        key["merge"] = True
    if tower.encoder.variant:
        key["variant"] = tower.encoder.variant
    return {
        tap: FeatureStore(
            tower.weights.name,
            {**key, "tap": tap},
            value.shape[1:],
            "float16" if tap.startswith("hidden") else "float32",
        )
        for tap, value in example.items()
    }


def _batches(
    missing: list[int],
    paths: Sequence[str],
    digests: Sequence[bytes],
    tower: ImageTower,
    workers: Workers,
) -> Iterator[tuple[list[int], Tensor]]:
    def load(batch: list[int]) -> tuple[list[int], Tensor]:
        files = [paths[i] for i in batch], [digests[i] for i in batch]
        return batch, decode(tower.preprocessing, *files)

    size = pixel_batch_size(tower.preprocessing, workers.device, tower.kept_share)
    return map_ahead(load, chunks(missing, size))


def extract(
    tower: ImageTower,
    stores: dict[str, FeatureStore],
    paths: Sequence[str],
    digests: Sequence[bytes],
    workers: Workers,
) -> dict[str, np.ndarray]:
    """Compute whatever the stores lack, and return each image's row in each store."""
    rows = {tap: store.find(digests) for tap, store in stores.items()}
    lacking = {tap: found < 0 for tap, found in rows.items() if (found < 0).any()}
    wanted = np.flatnonzero(np.any([found < 0 for found in rows.values()], axis=0)).tolist()
    missing = list({digests[i]: i for i in wanted}.values())
    # Processes that see the same gaps share a cache, and so can share the work.
    gaps = hash(tuple(missing))
    peers = [rank for rank, theirs in enumerate(workers.collect(gaps)) if theirs == gaps]
    own = missing[peers.index(workers.rank) :: len(peers)]

    def fill(images: list[int]) -> None:
        if not images:
            return
        require_space(
            sum(stores[tap].row_bytes * int(lacking[tap][images].sum()) for tap in lacking)
        )
        say(f"Extracting features of {len(images):,} images with {tower.weights.name}.")
        with progress("Features", len(images)) as advance:
            for batch, pixels in _batches(images, paths, digests, tower, workers):
                with workers.autocast():
                    outputs = tower.frozen(workers.send(pixels), list(lacking))
                for tap, value in outputs.items():
                    new = lacking[tap][batch]
                    values = value.float().clamp(-_HALF_MAX, _HALF_MAX).cpu().numpy()[new]
                    stores[tap].append([digests[i] for i in np.compress(new, batch)], values)
                advance(len(batch))

    fill(own)
    workers.collect(None)
    if len(peers) > 1:
        # Peers on other machines filled caches of their own.
        lacking = {tap: stores[tap].find(digests) < 0 for tap in lacking}
        fill([i for i in missing if any(mask[i] for mask in lacking.values())])
    if lacking:
        rows = {tap: store.find(digests) for tap, store in stores.items()}
    if any((found < 0).any() for found in rows.values()):
        raise PairsightError(
            f"{cache_folder()}: features were deleted while they were being extracted. Run again."
        )
    return rows
