"""ADE: "Learning Attention as Disentangler" (Hao, Han and Wong, CVPR 2023)."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, linear, normalize, one_hot

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Mixing, Needs, PatchGrid
from pairsight.nn.concepts import ConceptTables, add_products, pair_places
from pairsight.nn.heads import head
from pairsight.nn.transport import exact_plans, sinkhorn_plans


class AdeSettings(Settings):
    """The `[method]` table for ADE."""

    width: PositiveInt = 300
    heads: PositiveInt = 12
    scale: PositiveFloat = 50.0
    exact_transport: bool = False
    """Solve each transport problem exactly, as the release does."""


class _Block(nn.Module):
    """A transformer block in which one image attends to another, then a head on its class token.

    `standard` tokens have passed a LayerNorm but for its scale and shift. Those two move to the
    weights' side of each product, so all blocks share the tokens, which need no gradient.
    """

    def __init__(self, channels: int, heads: int, hidden: int, width: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (channels // heads) ** -0.5
        self.norm = nn.LayerNorm(channels)
        self.queries, self.keys, self.values = (
            nn.Linear(channels, channels, bias=False) for _ in range(3)
        )
        self.output = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            *(nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)),
        )
        self.head = nn.Sequential(nn.LayerNorm(channels), head(channels, hidden, width))

    def forward(self, first: Tensor, standard: Tensor) -> Tensor:
        """Return unit vectors for (B, D) class tokens that attend to (B, N, D) tokens."""
        keys, values = (m.weight.unflatten(0, (self.heads, -1)) for m in (self.keys, self.values))
        query = self.scale * self.queries(self.norm(first)).unflatten(1, (self.heads, -1))
        # With one query, no token needs a key or a value of its own.
        probes = torch.einsum("bhd,hdc->bhc", query, keys) * self.norm.weight
        pooled = (probes @ standard.mT).softmax(2) @ standard * self.norm.weight + self.norm.bias
        first = first + self.output(torch.einsum("bhc,hdc->bhd", pooled, values).flatten(1))
        return normalize(self.head(first + self.mlp(first)), dim=1)

    def project(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        """Return every token's queries and keys, as (B, heads, N, D / heads)."""
        weight = self.scale * self.queries.weight
        queries = linear(standard, weight * self.norm.weight, weight @ self.norm.bias)
        keys = linear(standard, self.keys.weight * self.norm.weight)  # A softmax ignores the shift.
        queries, keys = (part.unflatten(2, (self.heads, -1)) for part in (queries, keys))
        return queries.transpose(1, 2).contiguous(), keys.transpose(1, 2).contiguous()


def _cell_means(grid: PatchGrid) -> Tensor:
    """Return the (1 + cells, N) weights that keep the class token and average 2 x 2 patches."""
    across = (grid.columns + 1) // 2
    cells = torch.arange(grid.rows)[:, None] // 2 * across + torch.arange(grid.columns) // 2
    means = normalize(one_hot(cells.flatten()).T.float(), p=1, dim=1)
    return torch.block_diag(torch.eye(1, grid.class_tokens), means)


class Ade(Method):
    """Disentangles by attention: an image attends to one that shares its attribute, or its object.

    A transport score rewards attention that links the right partner's patches, and not the wrong
    one's. At test time each image attends to itself, and the score is

        cos(pair) + beta * cos(attribute) * cos(object)

    The epoch is chosen at beta = 1, and then beta, on validation data. The pair loss runs over all
    the candidates, so training needs their list.

    Departures: Sinkhorn's iterations find the transport plans, a whole batch at once, unless
    `exact_transport` is set. An image that lacks a partner stands in for it, and has no transport
    term; the release takes any image of the same pair.
    """

    settings_type = AdeSettings
    candidates: Tensor
    cells: Tensor

    @classmethod
    def needs(cls, settings: AdeSettings) -> Needs:
        return Needs(tokens=True, partners=True, candidates=True)

    def __init__(self, settings: AdeSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, channels, grid = settings.width, context.token_width, context.require_patch_grid()
        if not grid.class_tokens:
            raise InputError(
                "ADE reads a class token, and this backbone has none. Give --backbone one that "
                "has, such as facebook/dinov2-small."
            )
        if channels % settings.heads:
            raise InputError(f"method.heads must divide the backbone's {channels} channels. Try 1.")
        self.sizes, self.words = context.sizes, ConceptTables(*context.word_vectors(width))
        self.pair, self.attribute, self.object = (
            _Block(channels, settings.heads, hidden, width) for hidden in (768, 768, 1024)
        )
        self.composer = nn.Linear(2 * width, width)
        self.register_buffer("candidates", context.candidates, persistent=False)
        self.register_buffer("cells", _cell_means(grid), persistent=False)
        self.register_buffer("mix", torch.ones(2))

    def mixing(self) -> Mixing:
        betas = {f"beta = {n / 10}": torch.tensor([1, n / 10]) for n in range(9, -1, -1)}
        return Mixing(
            ("pair", "primitives"), torch.ones(2), torch.zeros(2, dtype=torch.bool), betas
        )

    @staticmethod
    def _split(features: ImageFeatures) -> tuple[Tensor, Tensor]:
        tokens = features.tokens
        assert tokens is not None
        return tokens[:, 0], layer_norm(tokens, tokens.shape[2:])

    def embed_concepts(self) -> Embeddings:
        return self.words.units()

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        tokens = self._split(features)
        return {
            "attribute": self.attribute(*tokens) @ concepts["attribute"].T,
            "object": self.object(*tokens) @ concepts["object"].T,
            "pair": self.pair(*tokens),
        }

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        scores = self.mix[0] * images["pair"] @ prototypes.T
        return add_products(scores, self.mix[1] * images["attribute"], images["object"], pairs)

    def _transport(self, queries: Tensor, keys: Tensor, rows: Tensor) -> Tensor:
        """Return the (B,) transport scores between the first images and those in `rows`."""
        size = len(rows)
        directions = (
            (queries[:size], keys.index_select(0, rows)),
            (queries.index_select(0, rows), keys[:size]),
        )
        there, back = (
            self.cells @ (asking @ asked.mT).softmax(3).sum(1) @ self.cells.T
            for asking, asked in directions
        )
        gains = (there + back.mT)[:, 1:, 1:] / 2
        sources, targets = (
            gains.shape[1] * normalize(normalize(attention[:, 0, 1:], p=1) + 1e-5, p=1)
            for attention in (back, there)
        )
        solve = exact_plans if self.settings.exact_transport else sinkhorn_plans
        return (solve(gains, sources, targets) * gains).sum((1, 2))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.same_attribute is not None
        assert batch.same_object is not None
        size, scale, concepts = batch.size, self.settings.scale, self.embed_concepts()
        first, standard = self._split(batch.features)
        attributes, objects = batch.attributes[:size], batch.objects[:size]
        cosines = self.pair(first[:size], standard[:size]) @ self.embed_pairs({}, self.candidates).T
        places = pair_places(self.candidates, *self.sizes)[attributes, objects]
        losses = {"pair": cross_entropy(scale * cosines, places)}
        found = batch.same_attribute.found & batch.same_object.found
        for kind, block, labels, right, wrong in (
            ("attribute", self.attribute, attributes, batch.same_attribute, batch.same_object),
            ("object", self.object, objects, batch.same_object, batch.same_attribute),
        ):
            own = torch.arange(size).to(right.rows)
            asking, asked = torch.cat([own, right.rows]), torch.cat([right.rows, own])
            cosines = block(first[asking], standard.index_select(0, asked)) @ concepts[kind].T
            losses[kind] = 2 * cross_entropy(scale * cosines, labels.repeat(2))  # Both directions.
            projected = block.project(standard)
            gaps = self._transport(*projected, wrong.rows) - self._transport(*projected, right.rows)
            losses[f"{kind} transport"] = (gaps * found).sum() / found.sum().clamp_min(1)
        return losses
