"""How much a photo resembles those that a model was trained on.

Likeness is measured where one object's photos lie close together whatever their attributes, and
different objects far apart. A new pair of known words is then familiar, and a new object is not.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from pairsight.core.vocabulary import Indices

UNFAMILIAR_BELOW = 0.02
_WIDTH, _NEAREST = 256, 3
_OBJECT_DIRECTIONS, _OBJECT_EMPHASIS = 64, 2.0
_MOST_FITTED, _MOST_RANKED, _PARTS = 4000, 3000, 4


def _likeness(cosines: Tensor) -> Tensor:
    return cosines.topk(min(_NEAREST, cosines.shape[1])).values.mean(1)


def _space(features: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mean and a projection that whitens within objects, and stretches between them."""
    features, objects = features[:_MOST_FITTED], objects[:_MOST_FITTED]
    mean, spread = features.mean(0), features.std(0, correction=0)
    spread = spread.clamp_min(0.01 * spread.mean() + 1e-8)
    centred = (features - mean) / spread
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        basis = torch.svd_lowrank(centred, min(_WIDTH, *centred.shape))[2]
    points, members = centred @ basis, one_hot(objects.unique(return_inverse=True)[1]).float()
    means = members.T @ points / members.sum(0)[:, None]
    within = points - members @ means
    variances, axes = torch.linalg.eigh(within.T @ within / len(within))
    whitening = axes * (variances.clamp_min(0) + 1).rsqrt()
    between = torch.linalg.svd(members.sum(0).sqrt()[:, None] * means @ whitening).Vh
    between = between[: min(len(means) - 1, _OBJECT_DIRECTIONS)]
    stretch = torch.eye(len(axes)) + _OBJECT_EMPHASIS * between.T @ between
    return mean, basis @ (whitening @ stretch) / spread[:, None]


@dataclass(frozen=True)
class Familiarity:
    """Ranks a photo's likeness to its nearest training photos among that of ordinary photos."""

    mean: Tensor
    projection: Tensor
    vectors: Tensor
    ordinary: Tensor
    """Sorted: training photos' likeness to the others."""

    @classmethod
    def of(cls, features: Tensor, objects: Indices, units: Indices) -> "Familiarity":
        """Fit to (N, D) features. A photo is not compared with others of its unit."""
        labels, own = (
            torch.from_numpy(objects),
            torch.from_numpy(units).unique(return_inverse=True)[1],
        )
        likeness = [torch.zeros(0)]
        # A space flatters the photos that it was fitted to, so each part is ranked in another's.
        for part in range(min(_PARTS, int(own.max()) + 1) if own.any() else 0):
            left = own % _PARTS == part
            mean, projection = _space(features[~left], labels[~left])
            vectors = normalize((features - mean) @ projection, dim=1)
            rows = left.nonzero()[: _MOST_RANKED // _PARTS, 0]
            cosines = (vectors[rows] @ vectors.T).masked_fill(own[rows, None] == own, -1)
            likeness.append(_likeness(cosines))
        fitted = cls(*_space(features, labels), features, torch.cat(likeness).sort().values)
        return replace(fitted, vectors=fitted._locate(features))

    def _locate(self, features: Tensor) -> Tensor:
        return normalize((features.float().cpu() - self.mean) @ self.projection, dim=1)

    def with_photos(self, features: Tensor) -> "Familiarity":
        """Count some more photos as training photos."""
        return replace(self, vectors=torch.cat([self.vectors, self._locate(features)]))

    def __call__(self, features: Tensor) -> list[float]:
        """Return, for each photo, the share of ordinary photos that are less like the training."""
        likeness = _likeness(self._locate(features) @ self.vectors.T).nan_to_num(-1).numpy()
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
