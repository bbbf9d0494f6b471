"""Choosing a recipe's "auto" resolution and tuning, so that its work fits its budget.

The choice rests on counted operations and a nominal speed for each kind of device, never on a
clock, so that the same command gives the same model however busy the machine is.
"""

import math
from dataclasses import replace

from torch.utils.flop_counter import FlopCounterMode

from pairsight.backbones.backdrop import subject_share
from pairsight.backbones.engines.choice import choose_engine
from pairsight.backbones.image_tower import ImageTower
from pairsight.backbones.settings import BackboneSettings, Engine
from pairsight.core.console import say
from pairsight.data.dataset import Record
from pairsight.features.extraction import decode
from pairsight.model.needs import needs_of
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import BudgetSettings, Recipe
from pairsight.training.photo_shape import usual_size

_NOMINAL_FLOPS = {"cpu": 110e9, "mps": 1e12, "cuda": 4e12}
_ENGINE_GAINS = {"int8": 2.3, "bf16": 2.7}
_PATCHES_TO_MERGE = 160
"""Among fewer, too few are alike."""
PASSES_TO_TRAIN = 3
"""A backward pass costs about two forward ones."""
_BACKDROP_SAMPLE = 100
_LEAST_SUBJECT_SHARE = 0.95


def allowed_operations(budget: BudgetSettings, device: str, engine: Engine = "exact") -> float:
    """Turn a budget's minutes into operations on a kind of device, with an engine if it is here."""
    gain = _ENGINE_GAINS.get(choose_engine(engine, device), 1.0)
    return 60 * budget.minutes * gain * _NOMINAL_FLOPS.get(device, _NOMINAL_FLOPS["cuda"])


def settle_merging(recipe: Recipe, models: PretrainedModels, device: str) -> Recipe:
    """Merging changes the features most, so "auto" keeps it for processors with no other gain."""
    backbone = recipe.backbone
    if backbone.merge != "auto":
        return recipe
    merges = backbone.engine == "auto" and device == "cpu"
    if merges := merges and choose_engine("auto", device) not in _ENGINE_GAINS:
        tower = models.image_tower(backbone, needs_of(recipe))
        patches = tower.preprocessing.height * tower.preprocessing.width / tower.encoder.stride**2
        merges = tower.encoder.takes_merging and patches >= _PATCHES_TO_MERGE
    return recipe.model_copy(update={"backbone": backbone.model_copy(update={"merge": merges})})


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
    # The counter hooks onto whatever needs a gradient, which fails where none is recorded.
    tuned = [parameter for parameter in tower.parameters() if parameter.requires_grad]
    tower.requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        tower.frozen(tower.blank(), ["pooled"], plainly=True)
    for parameter in tuned:
        parameter.requires_grad_(True)
    return counter.get_total_flops()


def _area_without_backdrop(
    tower: ImageTower, training: list[Record], areas: list[int], patches: int
) -> int | None:
    """Return the first area at which this many patches still hold the photos' subjects."""
    stride = tower.encoder.stride
    paths = [record.path for record in training[:: math.ceil(len(training) / _BACKDROP_SAMPLE)]]
    for area in areas:
        height, width = usual_size(training, area, stride)
        pixels = decode(replace(tower.preprocessing, height=height, width=width), paths)
        if subject_share(pixels, stride, patches).mean() >= _LEAST_SUBJECT_SHARE:
            return area
    return None


def fit_budget(
    recipe: Recipe,
    training: list[Record],
    images: int,
    device: str,
    models: PretrainedModels | None = None,
) -> Recipe:
    """Take the largest area that the budget allows, then as many tuned blocks as it still does."""
    asked, budget, models = recipe.backbone, recipe.budget, models or PretrainedModels()
    if "auto" not in (asked.area, asked.patches, asked.tune):
        return recipe
    if asked.patches == "auto":
        asked = asked.model_copy(update={"patches": 0})
    frozen = asked.model_copy(update={"tune": "none", "tuned_blocks": 0})
    chosen = frozen if asked.tune == "auto" else asked
    tower = models.image_tower(chosen, needs_of(recipe))
    engine = tower.frozen_blocks.engine(device)
    allowed = allowed_operations(budget, device, engine)

    def fits(backbone: BackboneSettings) -> bool:
        sizes = recipe.training.epochs, len(training), images - len(training)
        # Tuned blocks run in PyTorch, which has bf16 but no int8.
        tuning = training_passes(backbone, tower.depth, *sizes) * (
            _ENGINE_GAINS[engine] if engine == "int8" else 1
        )
        return (images + tuning) * _operations(tower) <= allowed

    areas = sorted(budget.areas, reverse=True) if asked.area == "auto" else [asked.area]
    # If nothing fits, the loop ends at the smallest.
    for area in areas:
        chosen = chosen.model_copy(update={"area": area})
        if training and asked.size == "auto" and tower.encoder.takes_any_size:
            tower.resize(*usual_size(training, area, tower.encoder.stride))
        if fits(chosen):
            break
    drops = recipe.backbone.patches == asked.size == "auto" and tower.encoder.takes_any_patches
    if drops and training:
        patches = max(area // tower.encoder.stride**2, 1)
        if larger := _area_without_backdrop(tower, training, areas[: areas.index(area)], patches):
            chosen = chosen.model_copy(update={"area": larger, "patches": patches})
            tower.resize(*usual_size(training, larger, tower.encoder.stride))
            tower.patches = patches
    line = f"{tower.preprocessing.width} x {tower.preprocessing.height} pixels"
    if chosen.patches:
        line += f", keeping the {chosen.patches} patches least like the backdrop"
    if asked.tune == "auto" and len(training) >= budget.images_to_tune:
        for blocks in range(min(asked.tuned_blocks or tower.depth, tower.depth - 1), 0, -1):
            tuned = chosen.model_copy(update={"tune": "weights", "tuned_blocks": blocks})
            if fits(tuned):
                chosen, line = tuned, f"{line}, with the top {blocks} block(s) tuned"
                break
    say(f"For {images:,} images on this {device.upper()} device: {line}.")
    return recipe.model_copy(update={"backbone": chosen})
