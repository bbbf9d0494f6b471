"""ProLT: "Revealing the Proximate Long-Tail Distribution" (Jiang and Zhang, AAAI 2024)."""

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables, by_pair, sum_by_pair
from pairsight.nn.heads import head, mlp


class ProLtSettings(Settings):
    """The `[method]` table for ProLT."""

    width: PositiveInt = 300
    hidden: PositiveInt = 2048
    """Of the attribute and object heads."""
    scale: PositiveFloat = 10.0
    eta: NonNegativeFloat = 1.1
    smoothing: float = Field(default=0.2, ge=0, lt=1)
    primitive_epochs: NonNegativeInt = 30
    """The first stage, in which only the attribute and object classifiers train."""


class ProLt(Method):
    """Treats the primitive classifiers' leanings as a prior, and adjusts the pair logits by it.

    With c the cosines, the score is c_pair + eta * (c_attribute + c_object). The release takes
    log-softmaxes of the last two, which shift all of an image's scores alike. This is the released
    form, on ResNet-18. The form on CLIP, whose figures I2CD quotes, is not released.

    Departures: the first stage has a fixed length, because a method sees no validation figure; the
    release ends it after 10 epochs without a gain. The soft targets sum to 1, where the release
    divides by another pair's total, which is a slip. Adam keeps its state between epochs.
    """

    settings_type = ProLtSettings
    has_pairs: Tensor
    prior: Tensor
    totals: Tensor
    images_counted: Tensor

    def __init__(self, settings: ProLtSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, inputs, seen = settings.width, context.image_width, len(self.seen_pairs)
        self.words, self.pair_words = (
            ConceptTables(*context.word_vectors(width)) for _ in range(2)
        )
        self.attribute, self.object = (head(inputs, settings.hidden, width) for _ in range(2))
        self.attribute_words, self.object_words = (
            nn.Sequential(nn.LeakyReLU(), nn.Linear(width, width)) for _ in range(2)
        )
        self.image = head(inputs, 768, width)
        self.composer = nn.Sequential(
            nn.LayerNorm(2 * width), mlp(2 * width, 1024, width, slope=0.01)
        )
        self.register_buffer("has_pairs", torch.tensor(False))
        self.register_buffer("prior", torch.zeros(seen))
        self.register_buffer("totals", torch.zeros(2, seen))
        self.register_buffer("images_counted", torch.tensor(0))

    def begin_epoch(self, epoch: int) -> None:
        self.has_pairs.fill_(epoch >= self.settings.primitive_epochs)
        self.prior.copy_((self.totals / self.images_counted.clamp_min(1)).log_softmax(1).sum(0))
        self.totals.zero_()
        self.images_counted.zero_()

    def embed_concepts(self) -> Embeddings:
        return {
            "attribute": normalize(self.attribute_words(self.words.attributes), dim=1),
            "object": normalize(self.object_words(self.words.objects), dim=1),
        }

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.pair_words(pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        pooled = features.pooled
        return {
            "attribute": normalize(self.attribute(pooled), dim=1) @ concepts["attribute"].T,
            "object": normalize(self.object(pooled), dim=1) @ concepts["object"].T,
            "pair": normalize(self.image(pooled), dim=1) * self.has_pairs,
        }

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        primitives = sum_by_pair(images["attribute"], images["object"], pairs)
        return primitives.addmm_(images["pair"], prototypes.T, beta=self.settings.eta)

    @torch.no_grad()
    def _count(self, images: Embeddings, pairs: Tensor) -> None:
        """As in the release, a pair that is in the batch gets the cosines of all its images."""
        attributes, objects = (images[k].sum(0, keepdim=True) for k in ("attribute", "object"))
        present = pairs.unique()
        self.totals[:, present] += torch.cat(by_pair(attributes, objects, self.seen_pairs[present]))
        self.images_counted += len(pairs)

    def _soft_targets(self, pairs: Tensor) -> Tensor:
        """Share some of each target among related pairs, twice as much for the same object."""
        seen, smoothing = self.seen_pairs, self.settings.smoothing
        shares, truth = seen[pairs, None] == seen, one_hot(pairs, len(seen))
        related = ((shares[..., 0] + 2.0 * shares[..., 1]) * (1 - truth)).float()
        spread = smoothing * normalize(related, p=1, dim=1)
        return spread + truth * (1 - spread.sum(1, keepdim=True))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        scale, images = (
            self.settings.scale,
            self.embed_images(batch.features, self.embed_concepts()),
        )
        self._count(images, batch.pairs)
        losses = {
            "attribute": cross_entropy(scale * images["attribute"], batch.attributes),
            "object": cross_entropy(scale * images["object"], batch.objects),
        }
        if self.has_pairs:
            cosines = images["pair"] @ self.embed_pairs({}, self.seen_pairs).T
            logits = scale * cosines + self.settings.eta * self.prior
            losses["pair"] = cross_entropy(logits, self._soft_targets(batch.pairs))
        return losses
