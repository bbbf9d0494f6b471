"""Zero-shot naming with any dual encoder, from the labels' names alone."""

from pydantic import PositiveInt
from torch import Tensor

from pairsight.core.batch import EncodedPrompts, ImageFeatures
from pairsight.core.console import say
from pairsight.core.settings import Settings
from pairsight.methods.interface import ALL_LABEL_FORMS, Context, Embeddings, Method, Needs
from pairsight.nn.concepts import sum_by_pair
from pairsight.nn.pair_prompts import MOST_PROMPTS, TEMPLATE, PairPrompts, Templates

_PARTS = ("attribute", "object", "rests")


class ZeroShotSettings(Settings):
    """The `[method]` table for zero-shot naming."""

    templates: Templates = (TEMPLATE,)
    most_prompts: PositiveInt = MOST_PROMPTS
    """With more, a sum of two vectors stands for each pair's prompt."""
    listed: bool = False
    """Read the prompts of the candidate pairs, in place of the whole open world's."""


class ZeroShot(Method):
    """Scores a pair by the dual encoder's own logit between the image and the pair's prompts.

    Nothing is trained. The prompts' vectors are stored, so scoring needs no text tower.
    """

    settings_type = ZeroShotSettings
    label_forms = ALL_LABEL_FORMS

    @classmethod
    def needs(cls, settings: ZeroShotSettings) -> Needs:
        return Needs(candidates=settings.listed)

    def __init__(self, settings: ZeroShotSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._space = space = context.require_joint_space()
        self.text = PairPrompts(
            space.names, settings.templates, space.width, settings.most_prompts, context.candidates
        )

    def list_prompts(self) -> list[str]:
        return self.text.prompts()

    def note_prompts(self, encoded: EncodedPrompts) -> None:
        self.text.remember(encoded)
        if not len(self.text.exact):
            say(
                "The pairs need more prompts than method.most_prompts allows, "
                "so an attribute's vector plus an object's stands for each."
            )

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return dict(zip(_PARTS, self.text(self._space.locate(features.pooled)), strict=True))

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        halves = sum_by_pair(images["attribute"], images["object"] + self.text.logit[1], pairs)
        return halves.add_(self.text.interaction([images[part] for part in _PARTS], pairs))
