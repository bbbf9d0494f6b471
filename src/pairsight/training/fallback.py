"""Deciding whether a run can have its recipe's dual encoder, or takes the `[fallback]` values."""

from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.backbones.weights import UnreachableModelError
from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import fallen_back
from pairsight.recipes.schema import Recipe
from pairsight.training.budget import allowed_operations


def _obstacle(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> str | None:
    name, budget = recipe.backbone.name, recipe.budget
    if "backbone.name" not in recipe.fallback:
        return None if is_dual_encoder(models.weights(name)) else f"{name} has no text tower"
    if images * budget.least_gflop * 1e9 > allowed_operations(budget, device):
        return (
            f"{images:,} images are too many for {name} within budget.minutes = "
            f"{budget.minutes:g} (pass it as --backbone to use it anyway)"
        )
    if recipe.backbone.patches not in (0, "auto"):
        return f"{name} needs all of a photo's patches, and backbone.patches drops some"
    try:
        models.weights(name)
    except UnreachableModelError:
        return f"{name} is not on this machine, and the Hugging Face hub cannot be reached"
    except InputError as error:
        raise InputError(f"{error} Or pass --recipe fast, which does not need it.") from error
    return None


def choose_backbone(recipe: Recipe, models: PretrainedModels, images: int, device: str) -> Recipe:
    """Return the recipe itself or, with its `fallback` left empty, what it falls back to."""
    if not recipe.fallback:
        return recipe
    if obstacle := _obstacle(recipe, models, images, device):
        recipe = fallen_back(recipe)
        say(f"{obstacle}. Using {recipe.backbone.name}, without reading the labels' words.")
    else:
        reads = ", which also reads the labels' words" if recipe.method.get("language") else ""
        say(f"Using {recipe.backbone.name}{reads}. --recipe fast is quicker.")
    return recipe
