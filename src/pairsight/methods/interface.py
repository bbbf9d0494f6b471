"""What a method is. Shapes use B images, A attributes, O objects, P pairs and D width."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.text_tower import TextTower
from pairsight.core.batch import Batch, EncodedPrompts, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.settings import Settings
from pairsight.core.vocabulary import Vocabulary
from pairsight.nn.blanks import known_cross_entropy

Embeddings = dict[str, Tensor]
ALL_LABEL_FORMS = ("columns", "lists", "blanks")
_NOT_A_DUAL_ENCODER = (
    "This method needs image and text towers that were trained together. Give --backbone a CLIP "
    "or SigLIP model, such as google/siglip2-base-patch16-224."
)


@dataclass(frozen=True)
class Needs:
    """What a method asks of the library, beyond pooled image features."""

    tokens: bool = False
    """The last block's tokens, or a convolutional map's positions."""
    text_tower: bool = False
    partners: bool = False
    candidates: bool = False
    """The list of pairs that validation and test hold, which tables then mark."""
    preview: bool = False
    """A call of `Method.preview` before training."""
    upper_blocks: bool = False
    """To run the tuned blocks itself. `ImageFeatures.tokens` is then their input."""
    survey: bool = False
    """A call of `Method.survey` after training."""
    preview_all: bool = False
    """That the preview holds every training image, not a sample."""
    partner_gradients: bool = True
    """That the losses' gradients reach the image tower through the partners too."""
    lower_blocks: int = 0
    """With `tokens`: not the last block's, but those of K blocks evenly spaced below it."""
    drops_tokens: bool = False
    """That `embed_images` returns none of them. Only then can a run with `tokens` gain words."""


@dataclass(frozen=True)
class Mixing:
    """How the library may set the (T,) buffer `mix` of a method whose score is linear in it."""

    terms: tuple[str, ...]
    start: Tensor
    """The weights to stay near when validation data says little."""
    free: Tensor
    """A mask of the weights that may change."""
    fallbacks: dict[str, Tensor]
    """Named weights to use instead, if they do better on validation data."""
    simpler: dict[str, "Mixing"] = field(default_factory=dict)
    """Named mixes of the same terms, which are fitted too and then serve as further fallbacks."""
    open_world: bool = False
    """Fit against the open world's rivals as well, for terms that tell which pairs exist."""


@dataclass(frozen=True)
class JointSpace:
    """Where a dual encoder's images meet the vectors that `Method.note_prompts` gets."""

    width: int
    locate: Callable[[Tensor], Tensor]
    """Takes `ImageFeatures.pooled` to (B, `width`), whatever else the recipe pools."""
    names: tuple[list[list[str]], list[list[str]]]
    """Every phrase that stands for each attribute, and for each object."""
    columns: slice | None = None
    """Where that feature lies in `ImageFeatures.pooled`."""
    place_tokens: Callable[[Tensor], Tensor] | None = None
    """A linear map from tokens to this space, if the model has one that keeps their meaning."""


@dataclass(frozen=True)
class PatchGrid:
    """How a transformer's tokens lie: any class and register tokens, then patches, row by row."""

    class_tokens: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Context:
    """What a method is built from. It holds no image or label of the held-out data."""

    vocabulary: Vocabulary
    attribute_phrases: list[str]
    object_phrases: list[str]
    image_width: int
    token_width: int
    word_vectors: Callable[[int], tuple[Tensor, Tensor]]
    """Returns starting vectors of a given width: (A, D) and (O, D)."""
    text_tower: TextTower | None = None
    towers_are_aligned: bool = False
    """Whether image and text features already share a space, as a dual encoder's do."""
    candidates: Tensor | None = None
    """(P, 2), for a method that needs them."""
    image_tower: ImageTower | None = None
    """For a method that runs the upper blocks."""
    joint_space: JointSpace | None = None
    """Given whenever the backbone is a dual encoder."""
    is_one_pair: bool = True
    """Whether every image has exactly one pair, so that the AUC judges the run."""
    patch_grid: PatchGrid | None = None
    """For a method that needs tokens, if the backbone is a transformer that keeps every patch."""

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of attributes and of objects."""
        return len(self.vocabulary.attributes), len(self.vocabulary.objects)

    def aligned_text_tower(self) -> TextTower:
        """Return the text tower, for a method that cannot work unless it is the backbone's own."""
        if self.text_tower is None or not self.towers_are_aligned:
            raise InputError(_NOT_A_DUAL_ENCODER)
        return self.text_tower

    def require_joint_space(self) -> JointSpace:
        """Return `joint_space`, for a method that cannot work without it."""
        if self.joint_space is None:
            raise InputError(_NOT_A_DUAL_ENCODER)
        return self.joint_space

    def require_patch_grid(self) -> PatchGrid:
        """Return `patch_grid`, for a method that cannot work without it."""
        if self.patch_grid is None:
            raise InputError(
                "This method needs all the patches of a Vision Transformer. Give --backbone one, "
                "such as facebook/dinov2-small, with backbone.patches=0 and "
                "backbone.token_fraction=1."
            )
        return self.patch_grid


class Method(nn.Module):
    """A model over image features. It holds no loop, optimiser, device or file.

    Scoring has three steps, so that nothing is computed twice: `embed_concepts` and `embed_pairs`
    run once per set of weights, `embed_images` once per image, and `score` on blocks of both.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    scoring_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that only `score` and `combine` read, so that they can change after training."""
    rate_scales: ClassVar[tuple[tuple[str, float], ...]] = ()
    """Names of parameters or submodules, with the share of the learning rate that they get."""
    sized_by_data: ClassVar[tuple[str, ...]] = ()
    """Names of buffers whose length is known only once they are filled."""
    label_forms: ClassVar[tuple[str, ...]] = ()
    """Which of "columns", "lists" and "blanks" it learns from. Each column gets its own copy."""
    reads_feasibility: ClassVar[bool] = False
    """Whether it takes the recipe's feasibility scores through `note_feasibility`."""
    scores_are: Literal["logits", "probabilities"] = "logits"
    has_normaliser = False
    """If true, `combine` gets `score` as log-probabilities over all the candidates."""
    seen_pairs: Tensor
    mix: Tensor

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings = settings
        seen = torch.from_numpy(context.vocabulary.seen_pairs)
        self.register_buffer("seen_pairs", seen, persistent=False)

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        """Say what the method needs with these settings."""
        return Needs()

    def list_prompts(self) -> list[str]:
        """List plain texts for the backbone's own text tower to read once, before training."""
        return []

    def note_prompts(self, encoded: EncodedPrompts) -> None:
        """See the vectors of `list_prompts`. Keep them in buffers: a stored run reads no text."""

    def note_counts(self, counts: Tensor) -> None:
        """See how many training images each of the `seen_pairs` has, before training starts."""

    def note_blanks(self, attributes: Tensor, objects: Tensor) -> None:
        """See the (A,) and (O,) counts of training images that have only that label, if any do."""

    def note_feasibility(self, scores: Tensor) -> None:
        """See every pair's (A, O) feasibility, with +inf for the seen ones, before training."""

    def preview(self, features: Tensor, labels: Tensor) -> None:
        """See a sample of training features, with their (B, 2) labels, before training starts."""

    def preview_tokens(self, tokens: Tensor, labels: Tensor) -> None:
        """Like `preview`, with a smaller sample's tokens, for a method that needs them."""

    def begin_epoch(self, epoch: int) -> None:
        """Prepare for an epoch, counted from 0. Keep any result in a buffer, for resuming."""

    def survey(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """See every training image's final features and (B, 2) labels, in a random order.

        The method and the batches are on the CPU, where every solver exists.
        """

    def mixing(self) -> Mixing | None:
        """Describe the terms of the score, if their weights are to be fitted on validation data."""
        return None

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return named, already weighted terms. Their sum is minimised."""
        raise NotImplementedError

    def classification_losses(
        self, batch: Batch, scale: float, primitive_weight: float = 1.0
    ) -> dict[str, Tensor]:
        """Return the usual loss: a cross-entropy for each thing that `embed_images` gives.

        That is "attribute" and "object" similarities, and a "pair" vector to meet the prototypes.
        """
        concepts = self.embed_concepts()
        similarities = self.embed_images(batch.features, concepts)
        if "pair" in similarities:
            prototypes = self.embed_pairs(concepts, self.seen_pairs)
            similarities["pair"] = similarities["pair"] @ prototypes.T
        labels = {"attribute": batch.attributes, "object": batch.objects, "pair": batch.pairs}
        weights = {"attribute": primitive_weight, "object": primitive_weight, "pair": 1.0}
        return {
            name: weights[name] * known_cross_entropy(scale * values, labels[name])
            for name, values in similarities.items()
        }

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
        return images["pair"] @ prototypes.T

    def combine(self, images: Embeddings, log_probabilities: Tensor, pairs: Tensor) -> Tensor:
        """Return the final (B, P) scores of a method that has a normaliser, in place or not."""
        return log_probabilities

    def spaces(self, features: ImageFeatures) -> Embeddings:
        """Return the images' (B, D) positions in each space that is worth plotting."""
        return {"image features": features.pooled}

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor] | None:
        """Return (B, A) and (B, O) evidence for attributes and objects alone, if there is any."""
        if "attribute" in images and "object" in images:
            return images["attribute"], images["object"]
        return None

    def recombine(self, attribute_from: ImageFeatures, object_from: ImageFeatures) -> Tensor | None:
        """Return where, in the "pair" space, images with swapped factors lie, if it is defined."""
        return None
