"""Choosing a recipe's "auto" resolution and tuning, so that its work fits its budget.

The choice rests on counted operations and a nominal speed for each kind of device, never on a
clock, so that the same command gives the same model however busy the machine is.
"""

from torch.utils.flop_counter import FlopCounterMode

from pairsight.backbones.image_tower import BackboneSettings, ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.core.console import say
from pairsight.data.dataset import Record
from pairsight.inference.recipe import Recipe
from pairsight.training.preparation import usual_size

_NOMINAL_FLOPS = {"cpu": 110e9, "mps": 1e12, "cuda": 4e12}
PASSES_TO_TRAIN = 3
"""A backward pass costs about two forward ones."""


def training_passes(
    backbone: BackboneSettings, depth: int, epochs: int, training: int, validation: int
) -> float:
    """Count a run's work once its features are cached, in forward passes of the whole backbone."""
    tuned = 0 if backbone.tune == "none" else min(backbone.tuned_blocks or depth, depth) / depth
    epoch = tuned * (PASSES_TO_TRAIN * backbone.token_fraction * training + validation)
    if backbone.augmentation != "none":
        epoch += (1 - tuned) * training
    return epochs * epoch + tuned * (training + validation)


def _operations(tower: ImageTower) -> float:
    """Count one image's forward pass."""
    with FlopCounterMode(display=False) as counter:
        tower.frozen(tower.blank(), ["pooled"])
    return counter.get_total_flops()


def fit_budget(recipe: Recipe, training: list[Record], images: int, device: str) -> Recipe:
    """Take the largest area that the budget allows, then as many tuned blocks as it still does."""
    asked, budget = recipe.backbone, recipe.budget
    if "auto" not in (asked.area, asked.tune):
        return recipe
    frozen = asked.model_copy(update={"tune": "none", "tuned_blocks": 0})
    tower = ImageTower(find_weights(asked.name), frozen)
    allowed = 60 * budget.minutes * _NOMINAL_FLOPS.get(device, _NOMINAL_FLOPS["cuda"])

    def fits(backbone: BackboneSettings) -> bool:
        sizes = recipe.training.epochs, len(training), images - len(training)
        passes = images + training_passes(backbone, tower.depth, *sizes)
        return passes * _operations(tower) <= allowed

    chosen = frozen if asked.tune == "auto" else asked
    # If nothing fits, the loop ends at the smallest.
    for area in sorted(budget.areas, reverse=True) if asked.area == "auto" else [asked.area]:
        chosen = chosen.model_copy(update={"area": area})
        if asked.size == "auto" and tower.encoder.takes_any_size:
            tower.resize(*usual_size(training, area, tower.encoder.stride))
        if fits(chosen):
            break
    line = f"{tower.preprocessing.width} x {tower.preprocessing.height} pixels"
    if asked.tune == "auto" and len(training) >= budget.images_to_tune:
        for blocks in range(min(asked.tuned_blocks or tower.depth, tower.depth - 1), 0, -1):
            tuned = chosen.model_copy(update={"tune": "weights", "tuned_blocks": blocks})
            if fits(tuned):
                chosen, line = tuned, f"{line}, with the top {blocks} block(s) tuned"
                break
    say(f"For {images:,} images on this {device.upper()} device: {line}.")
    return recipe.model_copy(update={"backbone": chosen})
