"""CANet: "Learning Conditional Attributes" (Wang et al., CVPR 2023)."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables, by_pair
from pairsight.nn.heads import head


class CaNetSettings(Settings):
    """The `[method]` table for CANet."""

    width: PositiveInt = 300
    temperature: PositiveFloat = 0.02
    alpha: float = Field(default=0.4, ge=0, le=1)


class CaNet(Method):
    """Makes each attribute's prototype depend on the image and on its predicted object.

    With P = (1 + cosine) / 2, the score is (1 - alpha) * P_pair + alpha * P_attribute * P_object.

    Departure: the release's initialisation overwrites its word vectors with noise, which is a
    slip. Here they are kept; `text.words = []` starts them at random.
    """

    settings_type = CaNetSettings
    scoring_settings = ("alpha",)

    def __init__(self, settings: CaNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, inputs = settings.width, context.image_width
        self.heads = nn.ModuleList(head(inputs, 512, width) for _ in range(3))
        self.condition, self.composer = (
            head(width + inputs, width, width),
            head(2 * width, 2 * width, width),
        )
        self.attribute = head(width, 2 * width, width)
        for layer in (module for module in self.modules() if isinstance(module, nn.Linear)):
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.zeros_(layer.bias)
        self.gates = nn.Linear(width, 3 * width)
        nn.init.kaiming_normal_(self.gates.weight)
        nn.init.zeros_(self.gates.bias)
        self.words = ConceptTables(*context.word_vectors(width))

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)).relu(), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        attribute, object_, pair = (normalize(h(features.pooled), dim=1) for h in self.heads)
        objects = object_ @ normalize(self.words.objects, dim=1).T
        likeliest = self.words.objects[objects.argmax(1)]
        gates = self.gates(self.condition(torch.cat([likeliest, features.pooled], 1)).relu())
        inner, outer = gates[:, None].split(2 * self.settings.width, 2)
        conditioned = outer * self.attribute[1:](inner * self.attribute[0](self.words.attributes))
        attributes = (normalize(conditioned, dim=2) * attribute[:, None]).sum(2)
        return {"attribute": attributes, "object": objects, "pair": pair}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        attribute, object_ = by_pair(1 + images["attribute"], 1 + images["object"], pairs)
        pair, alpha = 1 + super().score(images, prototypes, pairs), self.settings.alpha
        return (1 - alpha) * pair / 2 + alpha * attribute * object_ / 4

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.classification_losses(
            batch, 1 / self.settings.temperature, primitive_weight=0.5
        )
