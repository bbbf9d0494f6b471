"""Fitting a recipe to the data and the device."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import pairsight
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.recipes.resolving import load_recipe
from pairsight.training import budget, loop
from pairsight.training.budget import fit_budget


@pytest.fixture
def settings(models):
    return {
        "backbone.name": models["dinov2"],
        "backbone.tune": "auto",
        "budget.areas": [16 * 16, 32 * 32],
        "budget.images_to_tune": 100,
        "budget.minutes": 1,
        "training.epochs": 2,
    }


@pytest.fixture
def room_for(models, monkeypatch):
    """Sets the CPU's nominal speed to so many passes at the larger area a minute."""
    tower = ImageTower(find_weights(models["dinov2"]), BackboneSettings(size=(32, 32)))
    with FlopCounterMode(display=False) as counter:
        tower({PIXELS: torch.zeros(1, 32, 32, 3, dtype=torch.uint8)})
    each = counter.get_total_flops()
    return lambda passes: monkeypatch.setitem(budget._NOMINAL_FLOPS, "cpu", passes * each / 60)


@pytest.mark.parametrize(
    ("passes", "device", "training", "changes", "expected"),
    [
        (1, "cpu", 200, {}, (256, "none")),
        (250, "cpu", 99, {}, (256, "none")),
        (260, "cpu", 200, {}, (1024, "none")),
        (5000, "cpu", 200, {}, (1024, "weights")),
        (5000, "cpu", 99, {}, (1024, "none")),
        (600, "cpu", 200, {"backbone.tune": "weights"}, (256, "weights")),
        (600, "cpu", 200, {"backbone.augmentation": "flip"}, (256, "weights")),
        (1, "cuda", 200, {}, (1024, "weights")),
        (1, "cpu", 200, {"backbone.area": 900, "backbone.tune": "adapters"}, (900, "adapters")),
    ],
)
def test_the_choice(settings, room_for, toy_records, passes, device, training, changes, expected):
    room_for(passes)
    recipe = load_recipe("fast", settings | changes)
    chosen = fit_budget(recipe, toy_records[:training], 256, device).backbone
    assert (chosen.area, chosen.tune) == expected


def test_a_run_says_its_choice_and_keeps_it_when_resumed(
    settings, room_for, toy_table, tmp_path, capsys, monkeypatch
):
    room_for(5000)
    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "_close_epoch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pairsight.train(toy_table, tmp_path, settings=settings)
    messages = capsys.readouterr().err
    assert "32 x 32 pixels, with the top" in messages
    assert "This should take about" in messages
    room_for(1)
    backbone = pairsight.train(toy_table, tmp_path, resume=True).recipe.backbone
    assert (backbone.size, backbone.tune) == ((32, 32), "weights")
