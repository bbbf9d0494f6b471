"""AttrAsOp: "Attributes as Operators" (Nagarajan and Grauman, ECCV 2018)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, triplet_margin_loss

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import other_labels, pair_mask, squared_distances


class AttrOpSettings(Settings):
    """The `[method]` table for AttrAsOp."""

    width: PositiveInt = 300
    margin: PositiveFloat = 0.5
    auxiliary: NonNegativeFloat = 1.0
    commutative: NonNegativeFloat = 1.0
    inverse: NonNegativeFloat = 0.0


def _apply(matrices: Tensor, attributes: Tensor, vectors: Tensor) -> Tensor:
    """Return ReLU(M_a v), one attribute at a time, so that no matrix is copied for each row."""
    result = torch.zeros_like(vectors)
    each = matrices.unbind()
    for attribute in attributes.unique().tolist():
        rows = (attributes == attribute).nonzero()[:, 0]
        result[rows] = vectors[rows] @ each[attribute].T
    return result.relu()


class AttrOp(Method):
    """Treats an attribute as a matrix M_a that acts on an object's vector.

    The score is minus the squared distance from the image to ReLU(M_a e_o).

    Departures: the second attribute of the commutative and inverse losses comes from training
    pairs only, where the czsl release also draws on test labels. The antonym loss, which needs a
    list of antonyms and is off in the released settings, is left out.
    """

    settings_type = AttrOpSettings
    rate_scales = (("operators", 0.1),)

    def __init__(self, settings: AttrOpSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, (attributes, _) = settings.width, context.sizes
        self.objects = nn.Parameter(context.word_vectors(width)[1])
        self.operators = nn.Parameter(torch.eye(width).repeat(attributes, 1, 1))
        self.image = nn.Linear(context.image_width, width)
        self.readers = nn.ModuleList(nn.Linear(width, count) for count in context.sizes)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return _apply(self.operators, pairs[:, 0], self.objects[pairs[:, 1]])

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.image(features.pooled).relu()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return -squared_distances(images["pair"], prototypes)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, operators, attributes = self.settings, self.operators, batch.attributes
        images, seen = (
            self.embed_images(batch.features, {})["pair"],
            self.embed_pairs({}, self.seen_pairs),
        )
        right, wrong = seen[batch.pairs], seen[other_labels(batch.pairs, len(seen))]
        # Another attribute that was seen with the object or, if there is none, the same one.
        choices = pair_mask(self.seen_pairs, len(operators), len(self.objects)).T[batch.objects]
        others = choices.float().scatter(1, attributes[:, None], 1e-9).multinomial(1)[:, 0]
        changed = _apply(operators, others, self.objects[batch.objects])
        gap = _apply(operators, attributes, changed) - _apply(operators, others, right)
        read = cross_entropy(self.readers[0](right), attributes)
        read = read + cross_entropy(self.readers[1](right), batch.objects)
        losses = {
            "triplet": triplet_margin_loss(images, right, wrong, settings.margin),
            "auxiliary": settings.auxiliary * read,
            "commutative": settings.commutative * gap.square().sum(1).mean(),
        }
        if settings.inverse:
            swapped = _apply(operators, others, _apply(operators.inverse(), attributes, images))
            inverse = triplet_margin_loss(swapped, changed, right, settings.margin)
            losses["inverse"] = settings.inverse * inverse
        return losses
