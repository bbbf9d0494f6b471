"""What a method is. Shapes use B images, A attributes, O objects, P pairs and D width."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from pairsight.backbones.text_tower import TextTower
from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.core.vocabulary import Vocabulary

Embeddings = dict[str, Tensor]


@dataclass(frozen=True)
class Needs:
    """What a method asks of the library, beyond pooled image features."""

    tokens: bool = False
    text_tower: bool = False
    partners: bool = False


@dataclass(frozen=True)
class Context:
    """What a method is built from. It holds nothing of the validation and test data."""

    vocabulary: Vocabulary
    attribute_phrases: list[str]
    object_phrases: list[str]
    image_width: int
    token_width: int
    word_vectors: Callable[[int], tuple[Tensor, Tensor]]
    """Returns starting vectors of a given width: (A, D) and (O, D)."""
    text_tower: TextTower | None = None
    towers_are_aligned: bool = False
    """Whether image and text features already share a space, as CLIP's do."""


class Method(nn.Module):
    """A model over image features. It holds no loop, optimiser, device or file.

    Scoring has three steps, so that nothing is computed twice: `embed_concepts` and `embed_pairs`
    run once per set of weights, `embed_images` once per image, and `score` on blocks of both.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    scoring_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that only `score` and `combine` read, so that they can change after training."""
    scores_are: Literal["logits", "probabilities"] = "logits"
    has_normaliser = False
    """If true, `combine` gets `score` as log-probabilities over all the candidates."""
    seen_pairs: Tensor

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        seen = torch.from_numpy(context.vocabulary.seen_pairs)
        self.register_buffer("seen_pairs", seen, persistent=False)

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        """Say what the method needs with these settings."""
        return Needs()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return named, already weighted terms. Their sum is minimised."""
        raise NotImplementedError

    def embed_concepts(self) -> Embeddings:
        """Embed whatever depends on neither the image nor the pair."""
        return {}

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        """Return the (P, D) prototypes of a (P, 2) block of pairs. By default, none."""
        return torch.zeros(len(pairs), 0, device=pairs.device)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        """Return all that `score` needs of the images, as tensors with a row for each."""
        raise NotImplementedError

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        """Return (B, P) scores, which must not depend on what else is in either block."""
        raise NotImplementedError

    def combine(self, images: Embeddings, log_probabilities: Tensor, pairs: Tensor) -> Tensor:
        """Return the final (B, P) scores of a method that has a normaliser."""
        return log_probabilities

    def spaces(self, features: ImageFeatures) -> Embeddings:
        """Return the images' (B, D) positions in each space that is worth plotting."""
        return {"image features": features.pooled}

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor] | None:
        """Return (B, A) and (B, O) evidence for attributes and objects alone, if there is any."""
        return None

    def recombine(self, attribute_from: ImageFeatures, object_from: ImageFeatures) -> Tensor | None:
        """Return where, in the "pair" space, images with swapped factors lie, if it is defined."""
        return None
