"""DRANet: "Distilled Reverse Attention Network" (Li, Liu, Jha and Yao, ICCV 2023)."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import by_pair
from pairsight.nn.heads import head, mlp

_KEY_WIDTH, _SQUEEZED_WIDTH = 64, 32


class DraNetSettings(Settings):
    """The `[method]` table for DRANet."""

    hidden: PositiveInt = 768
    reversed_weight: NonNegativeFloat = 1.0
    distillation: NonNegativeFloat = 1.0
    attribute_eta: float = Field(default=0.1, ge=0, le=1)
    object_eta: float = Field(default=0.3, ge=0, le=1)
    channel_groups: PositiveInt = 1
    """A channel attends only to its own group, which divides that cost. The paper has one group."""


def _both_attentions(logits: Tensor) -> tuple[Tensor, Tensor]:
    return logits.softmax(-1), (1 - logits.sigmoid()).softmax(-1)


class _NonLocal(nn.Module):
    """Attention among positions, and among channels. It gives a forward and a reversed output."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.queries, self.keys = (nn.Linear(width, _KEY_WIDTH) for _ in range(2))
        self.values = nn.Linear(width, width)
        self.channels = nn.ModuleList(mlp(width, _SQUEEZED_WIDTH, width) for _ in range(3))
        self.alphas = nn.Parameter(torch.zeros(2))

    def forward(self, maps: Tensor) -> list[Tensor]:
        mean, outputs = maps.mean(1), []
        queries, keys, values = (
            layers(mean).unflatten(1, (self.groups, -1, 1)) for layers in self.channels
        )
        over_positions = _both_attentions(self.queries(maps) @ self.keys(maps).mT)
        for positions, channels in zip(
            over_positions, _both_attentions(queries * keys.mT), strict=True
        ):
            # Only the mean over positions is kept, so the values' layer can come after it.
            spatial = self.values((positions.mean(1, keepdim=True) @ maps)[:, 0])
            attended = spatial, (channels * values.mT).sum(3).flatten(1)
            parts = [mean + alpha * part for alpha, part in zip(self.alphas, attended, strict=True)]
            outputs.append(torch.cat(parts, 1))
        return outputs


class _Local(nn.Module):
    """A gate on each position, and on each channel. The reversed output is what they hold back."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.positions, self.channels = nn.Linear(width, 1), mlp(width, _SQUEEZED_WIDTH, width)

    def forward(self, maps: Tensor) -> list[Tensor]:
        mean = maps.mean(1)
        spatial = (self.positions(maps).sigmoid().mT @ maps)[:, 0] / maps.shape[1]
        passed = torch.cat([spatial, mean * self.channels(mean).sigmoid()], 1)
        return [passed, mean.repeat(1, 2) - passed]


class DraNet(Method):
    """Reads attributes by non-local attention, and objects by local attention.

    What either attention leaves out should hold the other primitive, so a second classifier r reads
    it there, and teaches the first one, p. The score is

        ((1 - eta_a) * p(attribute) + eta_a * r(attribute)) * ((1 - eta_o) * p(object) + ...)

    We found no release, and the paper leaves the layers' widths open, so those are ours. So is
    stopping the distillation's gradient at the teachers.
    """

    settings_type = DraNetSettings
    scoring_settings = ("attribute_eta", "object_eta")
    scores_are = "probabilities"

    @classmethod
    def needs(cls, settings: DraNetSettings) -> Needs:
        return Needs(tokens=True)

    def __init__(self, settings: DraNetSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = context.token_width
        if width % settings.channel_groups:
            raise InputError(
                f"method.channel_groups must divide the backbone's {width} channels. Try 1."
            )
        self.non_local, self.local = _NonLocal(width, settings.channel_groups), _Local(width)
        self.attribute, self.object, self.reversed_attribute, self.reversed_object = (
            head(2 * width, settings.hidden, count) for count in context.sizes * 2
        )

    def _logits(self, features: ImageFeatures) -> Embeddings:
        non_local, reversed_non_local = self.non_local(features.tokens)
        local, reversed_local = self.local(features.tokens)
        return {
            "attribute": self.attribute(non_local),
            "object": self.object(local),
            "reversed attribute": self.reversed_attribute(reversed_local),
            "reversed object": self.reversed_object(reversed_non_local),
        }

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {name: logits.softmax(1) for name, logits in self._logits(features).items()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        settings = self.settings
        attribute = images["attribute"].lerp(images["reversed attribute"], settings.attribute_eta)
        object_ = images["object"].lerp(images["reversed object"], settings.object_eta)
        return torch.mul(*by_pair(attribute, object_, pairs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, logits, losses = self.settings, self._logits(batch.features), {}
        for kind, labels in (("attribute", batch.attributes), ("object", batch.objects)):
            student, teacher = logits[kind], logits[f"reversed {kind}"]
            # This is KL(student || teacher), the order in which the paper writes it.
            logs = teacher.detach().log_softmax(1), student.log_softmax(1)
            divergence = kl_div(*logs, reduction="batchmean", log_target=True)
            losses[kind] = cross_entropy(student, labels)
            losses[f"reversed {kind}"] = settings.reversed_weight * cross_entropy(teacher, labels)
            losses[f"{kind} distillation"] = settings.distillation * divergence
        return losses
