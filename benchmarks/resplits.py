"""`fast` against `linear`, and against itself less one part, on small samples of UT-Zappos."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

import pairsight
from benchmarks.measuring import Inputs, against, spreads
from benchmarks.shoe_colours import colour_records
from pairsight.data.sources import read_data
from pairsight.methods.blend import Part
from pairsight.training.mixing import fit_mix

_SIZES, _SEEDS = (1000, 7000), (101, 102, 103)
_RETRAINED = {
    "the patches' spread": {"backbone.spread": False},
    "the colour histogram": {"backbone.colour_bins": 0},
    "blocks 10 and 11": {"backbone.top_blocks": 0},
    "the larger area": {"backbone.area": 140 * 98},
}
_COLOUR_IMAGES = 6500


def _train(
    inputs: Inputs, size: int, seed: int, recipe: str = "fast", **changes: Any
) -> pairsight.Model:
    """Train on a sample of the training images, which pairsight splits as it would a user's."""
    pool = read_data(inputs.ut_zappos).part("train")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(pool))[:size])
    rows = [(pool[i].path, *pool[i].pair) for i in chosen]
    return inputs.first_model(rows, recipe=recipe, seed=seed, **changes)


def _mixed_without(model: pairsight.Model) -> Iterator[tuple[str, float]]:
    """Score each `method.without`. It changes only the mix, so nothing is trained again."""
    method, validation = model.network.method, model.assess("val")
    fitted_on = validation.bank, model.network.vocabulary, validation.images, validation.labels
    method.mix.copy_(method.mixing().start)
    yield "fitting the mix", model.evaluate().auc
    for part in (part for part in get_args(Part) if part != "text"):
        method.settings = method.settings.model_copy(update={"without": (part,)})
        fit_mix(*fitted_on, method.mixing())
        yield part, model.evaluate().auc


def margins(inputs: Inputs) -> Iterator[str]:
    """Compare test AUCs, closed and open, and what `fast` loses without each part."""
    for size in _SIZES:
        figures: dict[str, list[float]] = defaultdict(list)
        for seed in _SEEDS:
            model = _train(inputs, size, seed)
            figures["fast"].append(whole := model.evaluate().auc)
            figures["fast, open"].append(model.evaluate(world="open").auc)
            lesser = dict(_mixed_without(model))
            for part, settings in _RETRAINED.items():
                lesser[part] = _train(inputs, size, seed, settings=settings).evaluate().auc
            for part, auc in lesser.items():
                figures[f"change without {part}"].append(auc - whole)
            # Last, because the smaller area has then cached its features.
            model = _train(inputs, size, seed, recipe="linear")
            figures["linear"].append(model.evaluate().auc)
            figures["linear, open"].append(model.evaluate(world="open").auc)
        yield from (f"{size:,} images, {line}" for line in spreads(figures))
        margin = statistics.mean(figures["fast"]) - statistics.mean(figures["linear"])
        yield f"{size:,} images, margin {against(margin, least=3)}"


def colour_margin(inputs: Inputs) -> Iterator[str]:
    """Compare test AUCs on colour and shoe type."""
    figures: dict[str, list[float]] = defaultdict(list)
    for seed in _SEEDS:
        rows = [(r.path, *r.pair) for r in colour_records(inputs.ut_zappos, _COLOUR_IMAGES, seed)]
        for recipe in ("linear", "fast"):
            model = inputs.first_model(rows, recipe=recipe, seed=seed)
            figures[recipe].append(model.evaluate().auc)
            figures[f"{recipe}, open"].append(model.evaluate(world="open").auc)
    yield from spreads(figures)
    margin = statistics.mean(figures["fast"]) - statistics.mean(figures["linear"])
    yield f"margin {against(margin, least=3)}"


def cold_times(inputs: Inputs) -> Iterator[str]:
    """Time `fast` on one sample of each size, from an empty cache."""
    for size in _SIZES:
        inputs.use_empty_cache()
        minutes = _train(inputs, size, _SEEDS[0]).manifest.seconds / 60
        yield f"{size:,} images, minutes {against(minutes, most=10)}"
