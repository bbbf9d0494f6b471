"""CoT: "Hierarchical Visual Primitive Experts" (Kim, Lee, Park and Sohn, ICCV 2023)."""

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs, PatchGrid
from pairsight.nn.concepts import ConceptTables, sum_by_pair
from pairsight.nn.heads import Dropout, mlp

_WEIGHTS = {"attribute": 0.6, "object": 0.4, "pair": 1.0}


class CoTSettings(Settings):
    """The `[method]` table for CoT."""

    width: PositiveInt = 300
    experts: PositiveInt = 3
    """Each reads one block. Of twelve blocks, three experts read the third, sixth and ninth."""
    scale: PositiveFloat = 20.0
    mixed_scale: PositiveFloat = 10.0
    plain_epochs: NonNegativeInt = 23
    """After these, the backbone is frozen and rare attributes are mixed in."""


class _AttributeExpert(nn.Module):
    """Pools one block's patches by attention to channels and to places, which the object guides."""

    def __init__(self, channels: int, width: int, grid: PatchGrid) -> None:
        super().__init__()
        self.grid = grid
        self.channels = mlp(width + channels, 348, channels)
        self.places = nn.Sequential(
            nn.Conv2d(2, 1, 3, padding=1, bias=False), nn.BatchNorm2d(1, momentum=0.01)
        )

    def forward(self, tokens: Tensor, object_: Tensor) -> Tensor:
        patches = tokens[:, self.grid.class_tokens :]
        mean, (_, count, channels) = patches.mean(1), patches.shape
        gates = self.channels(torch.cat([object_, mean], 1)).sigmoid()
        # The gated map is only ever averaged, along one axis or the other, so it is never formed.
        gated = (gates[:, None] @ patches.mT) / channels
        planes = torch.cat([object_.mean(1)[:, None, None].expand_as(gated), gated], 1)
        places = self.places(planes.unflatten(2, (self.grid.rows, self.grid.columns))).sigmoid()
        return mean + gates * (places.flatten(2) @ patches)[:, 0] / count


class CoT(Method):
    """Reads the object from a transformer's last block, and the attribute from earlier ones.

    The score is the sum of three cosines: the attribute's, the object's and the pair's. In a second
    phase, half of the steps mix each image with one of the same object and, mostly, a rare
    attribute. The mixed image must then find a prototype that is mixed alike.

    Departure: that partner comes from the batch, whose size therefore stays as it is. The release
    halves the batch and draws from all the training set, by a rule that no other method has.
    """

    settings_type = CoTSettings
    rate_scales = (("words", 0.025),)
    counts: Tensor
    is_mixing: Tensor

    @classmethod
    def needs(cls, settings: CoTSettings) -> Needs:
        return Needs(tokens=True, lower_blocks=settings.experts)

    def __init__(self, settings: CoTSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, channels, grid = settings.width, context.token_width, context.require_patch_grid()
        self.words = ConceptTables(*context.word_vectors(width))
        self.object = nn.Linear(context.image_width, width)
        self.experts = nn.ModuleList(
            _AttributeExpert(channels, width, grid) for _ in range(settings.experts)
        )
        self.attribute = nn.Linear(settings.experts * channels, width)
        self.joiner = nn.Sequential(Dropout(0.2), mlp(2 * width, width, width))
        self.composer = nn.Sequential(
            *(nn.Linear(2 * width, 3 * width, bias=False), nn.BatchNorm1d(3 * width), nn.ReLU()),
            *(nn.Linear(3 * width, 2 * width, bias=False), nn.BatchNorm1d(2 * width), nn.ReLU()),
            nn.Linear(2 * width, width),
        )
        self.register_buffer("counts", torch.ones(len(self.seen_pairs)), persistent=False)
        self.register_buffer("is_mixing", torch.tensor(False))

    def note_counts(self, counts: Tensor) -> None:
        self.counts.copy_(counts)

    def begin_epoch(self, epoch: int) -> None:
        self.is_mixing.fill_(epoch >= self.settings.plain_epochs)

    def _vectors(self, features: ImageFeatures) -> Embeddings:
        assert features.tokens is not None
        object_, blocks = self.object(features.pooled), features.tokens.unbind(1)
        read = [expert(b, object_) for expert, b in zip(self.experts, blocks, strict=True)]
        attribute = self.attribute(torch.cat(read, 1))
        pair = self.joiner(torch.cat([object_, attribute], 1))
        return {"attribute": attribute, "object": object_, "pair": pair}

    def embed_concepts(self) -> Embeddings:
        return self.words.units()

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        units = {kind: normalize(v, dim=1) for kind, v in self._vectors(features).items()}
        return units | {kind: units[kind] @ words.T for kind, words in concepts.items()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        primitives = sum_by_pair(images["attribute"], images["object"], pairs)
        return primitives.addmm_(images["pair"], prototypes.T)

    def _rare_partners(self, batch: Batch) -> Tensor:
        """Draw rows with the same object and, if the batch has one, another attribute."""
        alike = batch.objects[:, None] == batch.objects
        other = alike & (batch.attributes[:, None] != batch.attributes)
        allowed = torch.where(other.any(1, keepdim=True), other, alike)
        # A pair fills rows in proportion to its count, and is to be drawn in inverse proportion.
        return (allowed / self.counts[batch.pairs].square()).multinomial(1)[:, 0]

    def _mixed_loss(self, images: Tensor, pairs: Tensor, partners: Tensor, seen: Tensor) -> Tensor:
        share, words = float(torch.rand(())), self.words(self.seen_pairs[pairs])
        mixed = normalize(images.lerp(images[partners], share), dim=1)
        targets = normalize(self.composer(words.lerp(words[partners], share)), dim=1)
        cosines = torch.cat([(mixed * targets).sum(1, keepdim=True), mixed @ seen.T], 1)
        return cross_entropy(self.settings.mixed_scale * cosines, torch.zeros_like(pairs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, losses = batch.features, {}
        if self.is_mixing and features.tokens is not None:
            features = ImageFeatures(features.pooled.detach(), features.tokens.detach())
        vectors, rows = self._vectors(features), torch.arange(batch.size).to(batch.pairs)
        prototypes = self.embed_concepts() | {"pair": self.embed_pairs({}, self.seen_pairs)}
        if self.is_mixing and torch.rand(()) < 0.5:
            partners, seen = self._rare_partners(batch), prototypes["pair"]
            losses["mixed"] = self._mixed_loss(vectors["pair"], batch.pairs, partners, seen)
            rows = torch.cat([rows, partners])
        labels = {"attribute": batch.attributes, "object": batch.objects, "pair": batch.pairs}
        for kind, weight in _WEIGHTS.items():
            logits = self.settings.scale * normalize(vectors[kind], dim=1) @ prototypes[kind].T
            losses[kind] = weight * cross_entropy(logits[rows], labels[kind][rows])
        return losses
