"""How much a photo resembles those that a model was trained on.

Likeness is measured where one object's photos lie close together whatever their attributes, and
different objects far apart. A new pair of known words is then familiar, and a new object is not.
A photo from another world can land anywhere in that space, but lies mostly outside it.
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
_OUTSIDE_POWER = 4
_MOST_FITTED, _MOST_RANKED, _PARTS = 4000, 3000, 4


def _likeness(cosines: Tensor) -> Tensor:
    return cosines.topk(min(_NEAREST, cosines.shape[1])).values.mean(1)


def _space(features: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the mean, spread and main directions, and a map that parts the objects in those."""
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
    return mean, spread, basis, whitening @ stretch


@dataclass(frozen=True)
class Familiarity:
    """Ranks a photo's likeness to its nearest training photos among that of ordinary photos."""

    mean: Tensor
    spread: Tensor
    basis: Tensor
    metric: Tensor
    vectors: Tensor
    ordinary: Tensor
    """Sorted: training photos' likeness to the others."""
    least_inside: Tensor
    """Few ordinary photos have less of their length in `basis`. One that has loses likeness."""

    @classmethod
    def of(cls, features: Tensor, objects: Indices, units: Indices) -> "Familiarity":
        """Fit to (N, D) features. A photo is not compared with others of its unit."""
        labels, none = torch.from_numpy(objects), torch.zeros(0)
        own = torch.from_numpy(units).unique(return_inverse=True)[1]
        likeness, insides = [none], [none]
        # A space flatters the photos that it was fitted to, so each part is ranked in another's.
        for part in range(min(_PARTS, int(own.max()) + 1) if own.any() else 0):
            left = own % _PARTS == part
            space = cls(*_space(features[~left], labels[~left]), none, none, none)
            vectors, inside = space._locate(features)
            rows = left.nonzero()[: _MOST_RANKED // _PARTS, 0]
            cosines = (vectors[rows] @ vectors.T).masked_fill(own[rows, None] == own, -1)
            likeness.append(_likeness(cosines))
            insides.append(inside[rows])
        inside = torch.cat(insides)
        least = inside.quantile(UNFAMILIAR_BELOW) if len(inside) else torch.zeros(())
        fitted = cls(*_space(features, labels), none, none, least)
        ordinary = fitted._discounted(torch.cat(likeness), inside).sort().values
        return replace(fitted, vectors=fitted._locate(features)[0], ordinary=ordinary)

    def _locate(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit vectors in the space, and the share of each photo's length that is in it."""
        points = normalize((features.float().cpu() - self.mean) / self.spread, dim=1) @ self.basis
        return normalize(points @ self.metric, dim=1), points.norm(dim=1)

    def _discounted(self, likeness: Tensor, inside: Tensor) -> Tensor:
        kept = (inside / self.least_inside.clamp_min(1e-6)).clamp_max(1) ** _OUTSIDE_POWER
        return torch.minimum(likeness, likeness * kept)

    def with_photos(self, features: Tensor) -> "Familiarity":
        """Count some more photos as training photos, wherever they lie."""
        vectors, inside = self._locate(features)
        least = self.least_inside.minimum(inside.min())
        return replace(self, vectors=torch.cat([self.vectors, vectors]), least_inside=least)

    def __call__(self, features: Tensor) -> list[float]:
        """Return, for each photo, the share of ordinary photos that are less like the training."""
        vectors, inside = self._locate(features)
        likeness = self._discounted(_likeness(vectors @ self.vectors.T), inside).nan_to_num(-1)
        knots = np.concatenate([[-1], self.ordinary.numpy(), [1]])
        return np.interp(likeness.numpy(), knots, np.linspace(0, 1, len(knots))).tolist()

    def to_tensors(self) -> dict[str, Tensor]:
        """Flatten for a tensor file."""
        return {f.name: getattr(self, f.name) for f in fields(self)} | {
            "vectors": self.vectors.half()
        }

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Familiarity":
        """Invert `to_tensors`."""
        return cls(**{name: value.float() for name, value in tensors.items()})
