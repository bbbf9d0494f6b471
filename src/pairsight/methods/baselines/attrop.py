"""AttrAsOp: "Attributes as Operators" (Nagarajan and Grauman, ECCV 2018)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, triplet_margin_loss

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError, suggestion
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
    antonyms: tuple[tuple[str, str], ...] | None = None
    """Pairs of opposite attributes, which turn the antonym loss on."""
    antonym_weight: NonNegativeFloat | None = None
    """By default, 1."""
    plain_distance: bool | None = None
    """Score by the distance itself, as the original does."""


def _apply(matrices: Tensor, attributes: Tensor, vectors: Tensor) -> Tensor:
    """Return ReLU(M_a v), one attribute at a time, so that no matrix is copied for each row."""
    result = torch.zeros_like(vectors)
    each = matrices.unbind()
    for attribute in attributes.unique().tolist():
        rows = (attributes == attribute).nonzero()[:, 0]
        result[rows] = vectors[rows] @ each[attribute].T
    return result.relu()


def _antonym_links(antonyms: tuple[tuple[str, str], ...], names: tuple[str, ...]) -> Tensor:
    """Return (L, 2) attributes and their antonyms, with each pair in both orders."""
    if unknown := [name for pair in antonyms for name in pair if name not in names]:
        raise InputError(
            f"method.antonyms: no attribute is called {unknown[0]!r}. "
            + suggestion(unknown[0], names)
        )
    links = torch.tensor([[names.index(name) for name in pair] for pair in antonyms])
    return torch.cat([links, links.flip(1)]).unique(dim=0)


class AttrOp(Method):
    """Treats an attribute as a matrix M_a that acts on an object's vector.

    The score is minus the squared distance from the image to ReLU(M_a e_o).

    Departures: the antonym loss is off, as in the released settings, until `antonyms` lists some.
    The distance is squared, as in the czsl release, unless `plain_distance` is set. The second
    attribute of the commutative and inverse losses comes from training pairs only. That release
    also draws on test labels, which no method here can see.
    """

    settings_type = AttrOpSettings
    rate_scales = (("operators", 0.1),)
    antonyms: Tensor

    def __init__(self, settings: AttrOpSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, (attributes, _) = settings.width, context.sizes
        self.objects = nn.Parameter(context.word_vectors(width)[1])
        self.operators = nn.Parameter(torch.eye(width).repeat(attributes, 1, 1))
        self.image = nn.Linear(context.image_width, width)
        self.readers = nn.ModuleList(nn.Linear(width, count) for count in context.sizes)
        if settings.antonyms:
            links = _antonym_links(settings.antonyms, context.vocabulary.attributes)
            self.register_buffer("antonyms", links, persistent=False)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return _apply(self.operators, pairs[:, 0], self.objects[pairs[:, 1]])

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.image(features.pooled).relu()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        squares = squared_distances(images["pair"], prototypes)
        return -squares.clamp_min(0).sqrt() if self.settings.plain_distance else -squares

    def _antonym_loss(self, images: Tensor, attributes: Tensor) -> Tensor:
        """Applying an attribute's antonym should equal undoing the attribute."""
        rows, links = (attributes[:, None] == self.antonyms[:, 0]).nonzero().T
        undone = _apply(self.operators.inverse(), attributes[rows], images[rows])
        opposed = _apply(self.operators, self.antonyms[links, 1], images[rows])
        return (opposed - undone).square().sum() / max(len(rows), 1)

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
        if settings.antonyms:
            weight = 1.0 if settings.antonym_weight is None else settings.antonym_weight
            losses["antonym"] = weight * self._antonym_loss(images, attributes)
        return losses
