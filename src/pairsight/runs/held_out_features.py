"""Some labelled images' features, kept so that words can be added without the photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.features.images import ImageSet


@dataclass(frozen=True)
class HeldOutFeatures:
    """(N, D) pooled features on the CPU, with each column's labels."""

    MOST_IMAGES: ClassVar[int] = 1000

    features: Tensor
    labels: list[ColumnLabels]
    tokens: Tensor | None = None
    """In half precision, for a method that needs them. They are too large to be stored."""

    @classmethod
    def of(
        cls,
        images: ImageSet,
        labels: Sequence[ColumnLabels],
        most: int = MOST_IMAGES,
        with_tokens: bool = False,
    ) -> "HeldOutFeatures":
        """Keep the first images, which in content order are a random sample."""
        rows = np.arange(min(len(images), most))
        features, tokens = [], []
        for batch in images.features(rows):
            features.append(batch.pooled.float().cpu())
            if with_tokens and batch.tokens is not None:
                tokens.append(batch.tokens.half().cpu())
        kept = [own[rows] for own in labels]
        return cls(torch.cat(features), kept, torch.cat(tokens) if tokens else None)

    def on(self, device: torch.device) -> ImageFeatures:
        """Return the images as a method takes them."""
        tokens = None if self.tokens is None else self.tokens.to(device).float()
        return ImageFeatures(self.features.to(device), tokens)

    def renumbered(self, old: Sequence[Vocabulary], new: Sequence[Vocabulary]) -> "HeldOutFeatures":
        """Return the same images, labelled in vocabularies that have more words."""
        labels = []
        for own, before, after in zip(self.labels, old, new, strict=True):
            attributes, objects = (np.append(places, BLANK) for places in before.places_in(after))
            labels.append(ColumnLabels(attributes[own.values], objects[own.objects]))
        return replace(self, labels=labels)

    def joined(self, other: "HeldOutFeatures") -> "HeldOutFeatures":
        """Return these images and then the other's."""
        labels = []
        for both in zip(self.labels, other.labels, strict=True):
            width = max(own.values.shape[1] for own in both)
            padding = (((0, 0), (0, width - own.values.shape[1])) for own in both)
            values = [
                np.pad(o.values, p, constant_values=BLANK)
                for o, p in zip(both, padding, strict=True)
            ]
            labels.append(ColumnLabels(np.vstack(values), np.hstack([own.objects for own in both])))
        return HeldOutFeatures(torch.cat([self.features, other.features]), labels)

    def to_tensors(self) -> dict[str, Tensor]:
        """Flatten for a tensor file."""
        values = {f"values.{k}": torch.from_numpy(own.values) for k, own in enumerate(self.labels)}
        objects = torch.from_numpy(self.labels[0].objects)
        return {"features": self.features.half(), "objects": objects, **values}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "HeldOutFeatures":
        """Invert `to_tensors`."""
        objects, columns = tensors["objects"].numpy(), range(len(tensors) - 2)
        labels = [ColumnLabels(tensors[f"values.{k}"].numpy(), objects) for k in columns]
        return cls(tensors["features"].float(), labels)
