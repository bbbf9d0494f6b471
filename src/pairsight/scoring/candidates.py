"""The pairs that a prediction chooses among, and the calibration that goes with them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.calibration import Calibration, fit_calibration

KINDS = ("attribute", "object")
_ENOUGH_PER_SIDE = 10


@dataclass(frozen=True)
class ValidationSample:
    """Embedded validation images, kept with a run so that any candidates can be calibrated."""

    images: Embeddings
    labels: Indices

    def to_tensors(self) -> dict[str, Tensor]:
        """Flatten for a tensor file."""
        images = {f"images.{name}": values for name, values in self.images.items()}
        return {"labels": torch.from_numpy(self.labels), **images}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], device: torch.device) -> "ValidationSample":
        """Invert `to_tensors`."""
        images = {k.partition(".")[2]: v.to(device) for k, v in tensors.items() if k != "labels"}
        return cls(images, tensors["labels"].numpy())


def calibrate(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    sample: ValidationSample,
    allowed: NDArray[np.bool_] | None = None,
    known: str | None = None,
) -> Calibration:
    """Fit a calibration for the `allowed` pairs of a bank.

    With `known` ("attribute" or "object"), each image competes only among the pairs that have its
    own. Images whose pair is not allowed are left out, unless too few would remain: then each
    also has its own pair as a candidate.
    """
    pairs = bank.pairs if allowed is None else bank.pairs[allowed]
    usable = vocabulary.positions(sample.labels, pairs) >= 0
    is_seen = vocabulary.is_seen(sample.labels)
    for side in np.unique(vocabulary.is_seen(pairs)):
        on_side = is_seen == side
        if (usable & on_side).sum() < min(_ENOUGH_PER_SIDE, on_side.sum()):
            usable = np.ones_like(usable)
    if not usable.any():
        usable = np.ones_like(usable)
    labels = sample.labels[usable]
    if (vocabulary.positions(labels, bank.pairs) < 0).any():
        bank = PrototypeBank(bank.method, vocabulary.union(bank.pairs, labels))
    columns = torch.from_numpy(vocabulary.positions(labels, bank.pairs))
    barred = torch.from_numpy(vocabulary.positions(bank.pairs, pairs) < 0)

    def blocks() -> Iterator[tuple[slice, Tensor]]:
        for rows, logits in bank.logits(select(sample.images, torch.from_numpy(usable))):
            mask = barred.repeat(len(logits), 1).scatter_(1, columns[rows, None], False)
            if known is not None:
                kind = KINDS.index(known)
                mask |= torch.from_numpy(labels[rows, kind, None] != bank.pairs[:, kind])
            yield rows, logits.cpu().masked_fill(mask, -torch.inf)

    return fit_calibration(blocks(), columns, torch.from_numpy(vocabulary.is_seen(bank.pairs)))
