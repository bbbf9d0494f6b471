"""How much a photo resembles those that a model was trained on."""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.vocabulary import Indices

UNFAMILIAR_BELOW = 0.02
_WIDTH, _NEAREST = 256, 3
_MOST_RANKED = 2000


def _likeness(cosines: Tensor) -> Tensor:
    return cosines.topk(min(_NEAREST, cosines.shape[1])).values.mean(1)


@dataclass(frozen=True)
class Familiarity:
    """Ranks a photo's likeness to its nearest training photos among that of ordinary photos."""

    mean: Tensor
    projection: Tensor
    vectors: Tensor
    ordinary: Tensor
    """Sorted: training photos' likeness to the others."""

    @classmethod
    def of(cls, features: Tensor, units: Indices) -> "Familiarity":
        """Fit to (N, D) features. A photo is not compared with others of its unit."""
        mean, spread = features.mean(0), features.std(0, correction=0)
        spread = spread.clamp_min(0.01 * spread.mean() + 1e-8)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            centred = (features - mean) / spread
            basis = torch.svd_lowrank(centred, min(_WIDTH, *centred.shape))[2]
        fitted = cls(mean, basis / spread[:, None], features, features)
        vectors, own = fitted.locate(features), torch.from_numpy(units)
        cosines = vectors[:_MOST_RANKED] @ vectors.T
        ordinary = _likeness(cosines.masked_fill(own[:_MOST_RANKED, None] == own, -1))
        return replace(fitted, vectors=vectors, ordinary=ordinary.sort().values)

    def locate(self, features: Tensor) -> Tensor:
        """Return unit vectors, on the CPU, in the space where likeness is measured."""
        return normalize((features.float().cpu() - self.mean) @ self.projection, dim=1)

    def with_photos(self, features: Tensor) -> "Familiarity":
        """Count some more photos as training photos."""
        return replace(self, vectors=torch.cat([self.vectors, self.locate(features)]))

    def __call__(self, features: Tensor) -> list[float]:
        """Return, for each photo, the share of ordinary photos that are less like the training."""
        likeness = _likeness(self.locate(features) @ self.vectors.T).nan_to_num(-1).numpy()
        knots = np.concatenate([[-1], self.ordinary.numpy(), [1]])
        return np.interp(likeness, knots, np.linspace(0, 1, len(knots))).tolist()

    def to_tensors(self) -> dict[str, Tensor]:
        """Flatten for a tensor file."""
        return {f.name: getattr(self, f.name) for f in fields(self)} | {
            "vectors": self.vectors.half()
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Familiarity":
        """Invert `to_tensors`."""
        return cls(**{name: value.float() for name, value in tensors.items()})
