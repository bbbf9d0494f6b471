"""Resuming a run of release 0.1 with the command that began it, though its recipe has changed."""

from pairsight.recipes.resolving import fallen_back, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs.manifest import Manifest

_FIRST_BEST = "The default on SigLIP-B/16: more accurate, and about five times as slow."
_FIRST_RESNET, _RESNET = "timm/resnet18.a1_in1k", "timm/resnet18.tv_in1k"


def as_named_then(name: str, begun: Recipe) -> Recipe | str:
    """Return what a recipe's name stood for when a run began with the recipe `begun`."""
    if name == "best" and begun.description == _FIRST_BEST:
        return begun
    if name == begun.method["name"] == "i2cd":
        return load_recipe(name, {"method.factor_gradient": begun.method["factor_gradient"]})
    if begun.backbone.name == _FIRST_RESNET and load_recipe(name).backbone.name == _RESNET:
        return load_recipe(name, {"backbone.name": _FIRST_RESNET})
    return name


def as_begun(recipe: Recipe, earlier: Manifest) -> Recipe:
    """Take back what our own recipes have gained since release 0.1, for a run that it began."""
    if not earlier.requested.get("fallback"):
        recipe = fallen_back(recipe)
    if earlier.first_format > 1:
        return recipe
    training: dict[str, object] = {
        "training.folds": 0,
        "training.refit": recipe.training.refit is True,
    }
    training |= {"training.keep": "best"}
    return load_recipe(recipe, training | {"backbone.engine": "exact", "backbone.merge": False})
