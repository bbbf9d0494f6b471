"""Deciding on the recipe's dual encoder, a larger one, or the `[fallback]` values."""

from pairsight.backbones.model_files import readers
from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.backbones.weights import UnreachableModelError, Weights
from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import fallen_back, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.training.budget import allowed_operations


def _unaffordable(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> str | None:
    """Say why the recipe's own backbone cannot be had, without downloading it in vain."""
    name, budget = recipe.backbone.name, recipe.budget
    allowed = allowed_operations(budget, device, recipe.backbone.engine)
    if images * budget.least_gflop * 1e9 > allowed:
        return (
            f"{images:,} images are too many for {name} within budget.minutes = "
            f"{budget.minutes:g} (pass it as --backbone to use it anyway)"
        )
    if recipe.backbone.patches not in (0, "auto"):
        return f"{name} needs all of a photo's patches, and backbone.patches drops some"
    try:
        parts = readers(models.weights(name).folder)
    except UnreachableModelError:
        return f"{name} is not on this machine, and the Hugging Face hub cannot be reached"
    except InputError as error:
        raise InputError(f"{error} Or pass --recipe fast, which does not need it.") from error
    return None if all(parts.values()) else f"{name} is only partly on this machine"


def _wordless(weights: Weights) -> str | None:
    if not is_dual_encoder(weights):
        return f"{weights.name} has no text tower"
    has_tokenizer = readers(weights.folder).get("tokenizer", True)
    return None if has_tokenizer else f"{weights.name} lacks its tokenizer"


def _enlarged(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> Recipe:
    """Take the budget's larger backbone, if it can be had."""
    if (name := recipe.budget.larger) is None or recipe.backbone.patches not in (0, "auto"):
        return recipe
    changes = {"backbone.name": name, "budget.least_gflop": recipe.budget.larger_gflop}
    try:
        obstacle = _unaffordable(load_recipe(recipe, changes), models, images, device)
    except InputError as error:
        obstacle = str(error.__cause__ or error).rstrip(".")
    if obstacle:
        say(f"Going on without the larger backbone: {obstacle}.")
        return recipe
    return load_recipe(recipe, {"backbone.name": name})


def choose_backbone(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> Recipe:
    """Return the recipe itself or, with its `fallback` left empty, what it falls back to."""
    if not recipe.fallback:
        return recipe
    if "backbone.name" in recipe.fallback:
        recipe = _enlarged(recipe, models, images, device)
    name, may_swap = recipe.backbone.name, "backbone.name" in recipe.fallback
    obstacle = _unaffordable(recipe, models, images, device) if may_swap else None
    if obstacle is None and (obstacle := _wordless(models.weights(name))):
        recipe = load_recipe(recipe, {"backbone.name": name})  # Its image tower still serves.
    if obstacle:
        recipe = fallen_back(recipe)
        say(f"{obstacle}. Using {recipe.backbone.name}, without reading the labels' words.")
    else:
        reads = ", which also reads the labels' words" if recipe.method.get("language") else ""
        say(f"Using {name}{reads}. --recipe fast is quicker.")
    return recipe
