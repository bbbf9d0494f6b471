"""TMN: "Task-Driven Modular Networks" (Purushwalkam et al., ICCV 2019), after the czsl release."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables, other_labels

_VALUES_PER_PASS = 2**22


class TmnSettings(Settings):
    """The `[method]` table for TMN."""

    width: PositiveInt = 300
    modules: PositiveInt = 24
    module_width: PositiveInt = 16
    negatives: PositiveInt = 600
    negatives_per_image: bool | None = None
    """Each image draws its own negatives, with replacement, as in the release."""
    gating_rate_scale: PositiveFloat | None = None
    """The gating network's learning rate, as a multiple of the common one."""
    freeze_words: bool | None = None


class _Layer(nn.Module):
    """Modules side by side, each BatchNorm, linear, BatchNorm, ReLU, on (rows, M, W) values."""

    def __init__(self, modules: int, width: int) -> None:
        super().__init__()
        self.before, self.after = nn.BatchNorm1d(modules * width), nn.BatchNorm1d(modules * width)
        self.weight = nn.Parameter((2 * torch.rand(modules, width, width) - 1) / width**0.5)

    def forward(self, values: Tensor) -> Tensor:
        mapped = torch.einsum(
            "rmi,mio->rmo", self.before(values.flatten(1)).view_as(values), self.weight
        )
        return self.after(mapped.flatten(1)).relu().view_as(values)


class Tmn(Method):
    """Scores an image and a pair by three layers of small modules, wired by the pair's gates.

    Departures: a batch shares one sample of `negatives` seen pairs, or uses them all if there are
    fewer, which bounds the cost of a step. `negatives_per_image` draws as the release does, though
    BatchNorm still sees each drawn pair once with every image. The release's settings differ by
    data set, so the gates and word vectors train at the common rate. Its UT-Zappos settings are
    `gating_rate_scale = 100`, `freeze_words = true` and `module_width = 300`.
    """

    settings_type = TmnSettings

    def __init__(self, settings: TmnSettings, context: Context) -> None:
        super().__init__(settings, context)
        modules, width = settings.modules, settings.module_width
        vectors = context.word_vectors(settings.width)
        self.words = ConceptTables(*vectors, trained=not settings.freeze_words)
        if settings.gating_rate_scale:
            self.rate_scales = (("gating", settings.gating_rate_scale),)  # type: ignore[misc]
        first = nn.Linear(2 * settings.width, 64, bias=False)
        last = nn.Linear(64, (2 * modules + 1) * modules, bias=False)
        nn.init.normal_(first.weight, std=0.1)
        nn.init.zeros_(last.weight)
        self.gating = nn.Sequential(first, nn.BatchNorm1d(64), nn.ReLU(), last)
        entry = nn.Linear(context.image_width, modules * width, bias=False)
        self.image = nn.Sequential(entry, nn.BatchNorm1d(modules * width), nn.ReLU())
        self.layers = nn.ModuleList(_Layer(modules, width) for _ in range(2))
        self.output = nn.Sequential(
            nn.BatchNorm1d(width, affine=False), nn.Linear(width, 1, bias=False)
        )

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.gating(self.words(pairs)).unflatten(1, (-1, self.settings.modules)).softmax(2)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"modules": self.image(features.pooled).unflatten(1, (self.settings.modules, -1))}

    def _run(self, modules: Tensor, gates: Tensor) -> Tensor:
        values = modules.expand(gates.shape[0], -1, -1, -1)
        for number, mixture in enumerate(gates.split(self.settings.modules, 1)):
            values = torch.einsum("pnm,pbmw->pbnw", mixture, values)
            if number < len(self.layers):
                values = self.layers[number](values.flatten(0, 1)).view_as(values)
        return self.output(values.flatten(0, 2)).view(gates.shape[0], -1).T

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        step = max(
            _VALUES_PER_PASS // (512 * self.settings.modules * self.settings.module_width), 1
        )
        return torch.cat(
            [self._run(images["modules"], gates) for gates in prototypes.split(step)], 1
        )

    def _score_sample(self, batch: Batch, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Score each distinct pair of a sample once, and give every entry's column."""
        shown, places = sample.unique(return_inverse=True)
        gates = self.embed_pairs({}, self.seen_pairs[shown])
        return self._run(self.embed_images(batch.features, {})["modules"], gates), places

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        seen, count = len(self.seen_pairs), self.settings.negatives
        if self.settings.negatives_per_image:
            own = batch.pairs[:, None]
            sample = torch.cat([own, other_labels(own.repeat(1, count), seen)], 1)
            scores, places = self._score_sample(batch, sample)
            return {"pair": cross_entropy(scores.gather(1, places), torch.zeros_like(batch.pairs))}
        sample = torch.cat([batch.pairs, torch.randperm(seen)[:count].to(batch.pairs)])
        scores, places = self._score_sample(batch, sample)
        return {"pair": cross_entropy(scores, places[: batch.size])}
