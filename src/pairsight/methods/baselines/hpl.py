"""HPL: "Hierarchical Prompt Learning" (Wang et al., IJCAI 2023)."""

from functools import partial

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.methods.baselines.csp import Csp, PromptSettings
from pairsight.methods.interface import Context, Embeddings
from pairsight.nn.concepts import ConceptTables, sum_by_pair
from pairsight.nn.prompts import HeldPrompts


class HplSettings(PromptSettings):
    """The `[method]` table for HPL."""

    alpha: float = Field(default=0.5, ge=0, le=1)
    primitive_weight: NonNegativeFloat | None = None
    """The weight of the attribute and object losses. By default, 1."""


class Hpl(Csp):
    """CSP with two more prompts: "<attribute> thing" and "the <object>".

    The score is (1 - alpha) * pair + alpha * (attribute + object), each 100 * cosine. The loss
    weighs the three cross-entropies equally, which is our choice, as we could not check the
    authors' weights. `primitive_weight` changes it.
    """

    settings_type = HplSettings
    scoring_settings = ("alpha",)

    def __init__(self, settings: HplSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._filled = [*context.attribute_phrases, "the"], [*context.object_phrases, "thing"]
        self.primitive_names = ConceptTables(*map(self._read.start_names, self._filled))
        counts = dict(zip(("attribute", "object"), context.sizes, strict=True))
        shapes = {kind: (count, self.text.width) for kind, count in counts.items()}
        self.held_primitives = HeldPrompts(shapes, settings.prompt_period)

    def embed_concepts(self) -> Embeddings:
        names, concepts = self.primitive_names, {}
        tables = [self.dropout(names.attributes), self.dropout(names.objects)]
        slots = list(zip(self._filled, tables, strict=True))
        for side, kind in enumerate(("attribute", "object")):
            fillers = torch.tensor([len(table) - 1 for table in tables], device=tables[0].device)
            rows = fillers.repeat(len(tables[side]) - 1, 1)
            rows[:, side] = torch.arange(len(rows))
            prompts = self.held_primitives(kind, partial(self._read, self.prefix, slots, rows))
            concepts[kind] = normalize(prompts, dim=1)
        return concepts

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        images = super().embed_images(features, concepts)
        return images | {kind: images["pair"] @ prompts.T for kind, prompts in concepts.items()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        primitives = sum_by_pair(images["attribute"], images["object"], pairs)
        return torch.lerp(super().score(images, prototypes, pairs), primitives, self.settings.alpha)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        weight = self.settings.primitive_weight
        return self.classification_losses(batch, 1.0, 1.0 if weight is None else weight)
