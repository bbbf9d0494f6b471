"""Putting together what a method is built from."""

import torch
from torch import Tensor

from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.word_vectors import all_phrases_for, phrases_for, to_width, word_vectors
from pairsight.core.layout import Layout
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Context, JointSpace, PatchGrid
from pairsight.model.needs import needs_of
from pairsight.recipes.schema import Recipe


@torch.no_grad()
def _patch_grid(tower: ImageTower) -> PatchGrid | None:
    """A transformer's stem gives one token for each patch. No other model's does."""
    encoder, pixels = tower.encoder, tower.blank().permute(0, 3, 1, 2).float()
    if tower.depth == 1 or tower.kept_share < 1 or tower.settings.token_fraction < 1:
        return None
    rows, columns = (side // encoder.stride for side in pixels.shape[2:])
    patches = encoder.tokens(encoder.stem(pixels)).shape[1] - encoder.class_tokens
    return PatchGrid(encoder.class_tokens, rows, columns) if patches == rows * columns else None


def context_for(
    recipe: Recipe,
    vocabulary: Vocabulary,
    layout: Layout,
    tower: ImageTower,
    text_tower: TextTower | None,
    is_dual: bool,
    same_model: bool,
    candidates: Indices | None,
    is_stored: bool,
) -> Context:
    """Return one column's context. A stored run's starting vectors are about to be replaced."""
    attributes = phrases_for(vocabulary.attributes, recipe.text)
    objects = phrases_for(vocabulary.objects, recipe.text)

    def starting_vectors(width: int) -> tuple[Tensor, Tensor]:
        if is_stored or not recipe.text.words:
            vectors = torch.randn(len(attributes) + len(objects), width)
        else:
            vectors = to_width(word_vectors(recipe.text.words, attributes + objects), width)
        return vectors[: len(attributes)].clone(), vectors[len(attributes) :].clone()

    needs, backbone = needs_of(recipe), recipe.backbone
    unchanged = not (tower.summarised or backbone.colour_bins or backbone.standardise)
    listed = vocabulary.seen_pairs if candidates is None else candidates
    names = (
        all_phrases_for(vocabulary.attributes, recipe.text),
        all_phrases_for(vocabulary.objects, recipe.text),
    )
    place = tower.encoder.place_tokens if tower.encoder.pools_by_attention else None
    return Context(
        vocabulary=vocabulary,
        attribute_phrases=attributes,
        object_phrases=objects,
        image_width=tower.width,
        token_width=tower.token_width,
        word_vectors=starting_vectors,
        text_tower=text_tower,
        towers_are_aligned=is_dual and same_model and unchanged and not recipe.text.layers,
        candidates=torch.from_numpy(listed) if needs.candidates else None,
        image_tower=tower if needs.upper_blocks else None,
        joint_space=JointSpace(tower.own_width, tower.own_feature, names, tower.own_columns, place)
        if is_dual
        else None,
        is_one_pair=layout.is_one_pair,
        patch_grid=_patch_grid(tower) if needs.tokens else None,
    )
