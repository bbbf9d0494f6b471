"""SymNet: "Symmetry and Group in Attribute-Object Compositions" (Li et al., CVPR 2020)."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, triplet_margin_loss

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import by_pair, other_labels
from pairsight.nn.heads import Dropout


class SymNetSettings(Settings):
    """The `[method]` table for SymNet."""

    width: PositiveInt = 300
    object_weight: NonNegativeFloat = 1.0


def _block(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), Dropout(0.5), nn.Linear(hidden, outputs)
    )


class _Transform(nn.Module):
    """Adds an attribute to image features, or removes it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.mix = _block(width, 512, width), _block(2 * width, 768, width)

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        gated = features * (1 + self.attention(words).sigmoid())
        return self.mix(torch.cat([gated, words.expand_as(gated)], -1))


class SymNet(Method):
    """Learns to add and remove attributes. An image has those that removing moves it furthest.

    The score is softmax(|remove(f, a) - f| - |add(f, a) - f|) * p(object).

    Departures: two slips in the czsl release are corrected. Its commutativity term removes an
    attribute where it should add one, and it adds the batch's summed logits to the negated ones.
    """

    settings_type = SymNetSettings
    scores_are = "probabilities"

    def __init__(self, settings: SymNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = settings.width
        self.words = nn.Parameter(context.word_vectors(width)[0], requires_grad=False)
        self.image = nn.Linear(context.image_width, width)
        self.add, self.remove = _Transform(width), _Transform(width)
        self.attribute, self.object = (_block(width, 512, count) for count in context.sizes)

    def moving_distances(self, features: Tensor) -> Tensor:
        """Return (B, A): how much further removing each attribute moves an image than adding it."""
        points, parts = features[:, None], []
        for words in self.words.split(32):
            moves = [(step(points, words) - points).norm(dim=2) for step in (self.remove, self.add)]
            parts.append(moves[0] - moves[1])
        return torch.cat(parts, 1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        points = self.image(features.pooled)
        attribute, object_ = self.moving_distances(points), self.object(points)
        return {"attribute": attribute.softmax(1), "object": object_.softmax(1)}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return torch.mul(*by_pair(images["attribute"], images["object"], pairs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        f, add, remove = self.image(batch.features.pooled), self.add, self.remove
        absent = self.seen_pairs[other_labels(batch.pairs, len(self.seen_pairs)), 0]
        a, b = self.words[batch.attributes], self.words[absent]
        plus_a, minus_a, plus_b, minus_b = add(f, a), remove(f, a), add(f, b), remove(f, b)
        logits = self.attribute(f), self.moving_distances(f), -self.attribute(minus_a)
        objects = torch.cat([self.object(points) for points in (f, minus_a, plus_b)])
        axioms = (
            mse_loss(remove(plus_a, a), minus_a)
            + mse_loss(add(minus_b, b), plus_b)
            + mse_loss(add(minus_a, a), f)
            + mse_loss(remove(plus_b, b), f)
            + mse_loss(remove(plus_a, b), add(minus_b, a))
        )
        triplets = triplet_margin_loss(f, plus_a, minus_a) + triplet_margin_loss(f, minus_b, plus_b)
        return {
            "attribute": 3 * cross_entropy(torch.cat(logits), batch.attributes.repeat(3)),
            "object": 3
            * self.settings.object_weight
            * cross_entropy(objects, batch.objects.repeat(3)),
            "symmetry": 0.01 * (mse_loss(plus_a, f) + mse_loss(minus_b, f)),
            "axioms": 0.03 * axioms,
            "triplet": 0.5 * triplets,
        }
