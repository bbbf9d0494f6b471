"""Settling all that a recipe leaves open, once, before any network is built."""

import torch

from pairsight.core.console import say
from pairsight.core.settings import Fact
from pairsight.data.dataset import Dataset, Record
from pairsight.methods.blend.method import BlendSettings
from pairsight.methods.blend.patchwise import MOST_CONCEPTS
from pairsight.model.needs import needs_of
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import fallen_back, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.training.budget import fit_budget, settle_merging
from pairsight.training.fallback import choose_backbone
from pairsight.training.photo_shape import usual_size

_ENOUGH_TO_CHOOSE = 100
"""On fewer validation images, an early epoch often wins by chance."""


def _as_first_chosen(recipe: Recipe, earlier: Recipe) -> Recipe:
    chosen = {key: getattr(earlier.backbone, key) for key in recipe.backbone.keys_with(Fact.FITTED)}
    return recipe.model_copy(update={"backbone": recipe.backbone.model_copy(update=chosen)})


def _with_size_and_names(
    recipe: Recipe, models: PretrainedModels, training: list[Record]
) -> Recipe:
    needs, backbone, text = needs_of(recipe), recipe.backbone, recipe.text
    tower = models.image_tower(backbone, needs)
    size = tower.preprocessing.height, tower.preprocessing.width
    if backbone.size == "auto" and not tower.encoder.takes_any_size:
        say(f"{tower.weights.name} has a fixed input size, which is used.")
    elif backbone.size == "auto" and training:
        assert backbone.area != "auto", "the budget settles the area first"
        size = usual_size(training, backbone.area, tower.encoder.stride)
    if backbone.pooled_blocks > tower.depth:
        say(f"{tower.weights.name} offers {tower.depth} block(s) to pool, and all are used.")
    backbone = backbone.model_copy(update={"name": tower.weights.name, "size": size})
    if text.name is not None and needs.text_tower:
        text = text.model_copy(update={"name": models.weights(text.name).name})
    return recipe.model_copy(update={"backbone": backbone, "text": text})


def settle(
    recipe: Recipe,
    models: PretrainedModels,
    training: list[Record],
    images: int,
    device: str,
    earlier: Recipe | None = None,
) -> Recipe:
    """Return the recipe with an input size, full model names, and no "auto" but for its engine.

    Args:
        recipe: As it was requested.
        models: Keeps what is loaded here for the run's networks.
        training: The training records, in content order.
        images: How many images there are in all.
        device: The kind of device, such as "cpu".
        earlier: The settled recipe of a run that is resumed, whose choices are kept.
    """
    # The network gets the tower that is loaded last, and its adapters start at random.
    torch.manual_seed(recipe.seed)
    if earlier is None:
        recipe = choose_backbone(recipe, models, images, device)
        recipe = fit_budget(recipe, training, images, device, models)
    else:
        if recipe.fallback and not earlier.fallback:
            recipe = fallen_back(load_recipe(recipe, {"backbone.name": earlier.backbone.name}))
        recipe = _as_first_chosen(recipe, earlier)
    torch.manual_seed(recipe.seed)
    return settle_merging(_with_size_and_names(recipe, models, training), models, device)


def _against_patchwise(recipe: Recipe, models: PretrainedModels, data: Dataset) -> str | None:
    tower, words = models.image_tower(recipe.backbone, needs_of(recipe)), data.vocabularies()[0]
    reads = recipe.method["language"] and "text" not in recipe.method["without"]
    if not (reads and tower.encoder.pools_by_attention):
        return "it starts from SigLIP's words"
    if not data.layout.is_one_pair:
        return "it is for one pair a photo"
    if len(words.attributes) + len(words.objects) > MOST_CONCEPTS:
        return f"it takes up to {MOST_CONCEPTS} attributes and objects together"
    patches = tower.preprocessing.height * tower.preprocessing.width / tower.encoder.stride**2
    size = 2e-9 * len(data.records) * patches * tower.hidden_width
    if size > (most := recipe.budget.patch_gigabytes):
        return f"the patches would fill {size:.1f} GB, and budget.patch_gigabytes is {most:g}"
    return None


def settle_patchwise(
    recipe: Recipe, models: PretrainedModels, data: Dataset, earlier: Recipe | None
) -> Recipe:
    """Settle the blend's `patchwise` for a backbone that is settled, as a resumed run first did."""
    own = recipe.method_settings
    if not isinstance(own, BlendSettings) or own.patchwise != "auto":
        return recipe
    if earlier:
        return load_recipe(recipe, {"method.patchwise": earlier.method["patchwise"]})
    if obstacle := _against_patchwise(recipe, models, data):
        say(f"The patchwise part is left out, as {obstacle}.")
    return load_recipe(recipe, {"method.patchwise": obstacle is None})


def settle_training(recipe: Recipe, data: Dataset, earlier: Recipe | None) -> Recipe:
    """Settle the `[training]` keys that depend on the split, as a resumed run first did."""
    keep = "best" if len(data.part("val")) >= _ENOUGH_TO_CHOOSE else "last"
    suited = {"refit": not data.split_origin, "keep": keep}
    return load_recipe(
        recipe,
        {
            f"training.{key}": getattr(earlier.training, key) if earlier else value
            for key, value in suited.items()
            if getattr(recipe.training, key) == "auto"
        },
    )
