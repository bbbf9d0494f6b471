"""Deciding whether a run can have its recipe's dual encoder, or takes the `[fallback]` values."""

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


def choose_backbone(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> Recipe:
    """Return the recipe itself or, with its `fallback` left empty, what it falls back to."""
    if not recipe.fallback:
        return recipe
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
