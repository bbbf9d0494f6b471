"""ProtoProp: "Independent Prototype Propagation" (Ruis, Burghouts and Bucur, NeurIPS 2021)."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.independence import normalised_hsic


class ProtoPropSettings(Settings):
    """The `[method]` table for ProtoProp."""

    width: PositiveInt = 256
    independence: NonNegativeFloat = 10.0


class _LocalPrototypes(nn.Module):
    """One prototype per class, each attending to the positions of a feature map."""

    def __init__(self, inputs: int, width: int, count: int) -> None:
        super().__init__()
        self.positions = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.BatchNorm1d(width))
        self.prototypes = nn.Parameter(torch.rand(count, width))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        positions = self.positions(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2])
        attended = (self.prototypes @ positions.mT).softmax(2) @ positions
        return (attended * self.prototypes).sum(2), attended


class ProtoProp(Method):
    """Learns local prototypes of attributes and objects, and propagates them to pairs.

    The score is the image feature's dot product with a pair's node after two linear graph
    convolutions. The graph and the loss need the list of candidates.

    Departure: the checkpoint is chosen by validation AUC, not by HM. That cannot be changed,
    because one rule of selection serves every method.
    """

    settings_type = ProtoPropSettings
    candidates: Tensor

    @classmethod
    def needs(cls, settings: ProtoPropSettings) -> Needs:
        return Needs(tokens=True, candidates=True)

    def __init__(self, settings: ProtoPropSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.sizes, outputs = context.sizes, context.image_width
        self.heads = nn.ModuleList(
            _LocalPrototypes(context.token_width, settings.width, count) for count in self.sizes
        )
        self.first, self.second = nn.Linear(settings.width, outputs), nn.Linear(outputs, outputs)
        self.register_buffer("candidates", context.candidates, persistent=False)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        # Symmetric normalisation: a pair has 3 links, and a primitive 1 more than its pairs.
        inputs, hidden = [], []
        for side, head in enumerate(self.heads):
            prototypes = head.get_parameter("prototypes")
            links = 1 + self.candidates[:, side].bincount(minlength=len(prototypes))[:, None]
            inputs.append((prototypes / (3 * links).sqrt())[pairs[:, side]])
            hidden.append((self.first(prototypes / links) / (3 * links).sqrt())[pairs[:, side]])
        return self.second(self.first(inputs[0] + inputs[1]) / 3 + hidden[0] + hidden[1])

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": features.pooled}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        labels = torch.stack([batch.attributes, batch.objects], 1)
        targets = (labels[:, None] == self.candidates).all(2).float().argmax(1)
        scores = batch.features.pooled @ self.embed_pairs({}, self.candidates).T
        losses = {"pair": cross_entropy(scores, targets)}
        for side, kind in enumerate(("attribute", "object")):
            logits, attended = self.heads[side](batch.features.tokens)
            own, rows = labels[:, side], torch.arange(batch.size)
            others = one_hot(labels[:, 1 - side], self.sizes[1 - side]).float()
            shaping = (logits.max() - logits[rows, own].relu()).mean()
            if kind == "object":
                shaping = shaping + logits.scatter(1, own[:, None], 0).amax(1).mean()
            leak = self.settings.independence * normalised_hsic(attended[rows, own], others)
            losses[kind] = (cross_entropy(logits, own) + leak + 0.01 * shaping) / 2
        return losses
