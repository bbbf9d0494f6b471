"""Dropping the patches of a plain backdrop."""

import numpy as np
import pytest
import torch
from PIL import Image

from pairsight.backbones.backdrop import patch_contrast, subject_patches
from pairsight.backbones.image_tower import PIXELS, BackboneSettings, ImageTower
from pairsight.backbones.weights import find_weights
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.data.dataset import Record
from pairsight.features.extraction import open_stores, pixel_batch_size
from pairsight.recipes.resolving import load_recipe
from pairsight.training.budget import fit_budget

NOISE = torch.randint(256, (8, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()
SMALL_BUDGET = {"budget.areas": [16 * 16, 24 * 24, 32 * 32], "budget.minutes": 1e-12}


def on_backdrop(colour, top, left, side):
    pixels = torch.tensor(colour, dtype=torch.uint8).expand_as(NOISE).clone()
    pixels[:, top : top + side, left : left + side] = NOISE[:, :side, :side]
    return pixels


def tower_of(folder, **settings):
    return ImageTower(find_weights(folder), BackboneSettings(**settings)).eval()


def test_contrast_equals_a_sum_over_each_whole_patch():
    image = NOISE[0, :19, :26].numpy().astype(int) // 4
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    distance = abs(image - np.quantile(border, 0.5, 0, method="higher")).sum(2).clip(max=64)
    expected = [distance[r : r + 8, c : c + 8].sum() for r in (0, 8) for c in (0, 8, 16)]
    assert patch_contrast(NOISE[:1, :19, :26] // 4, 8)[0].tolist() == expected


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 0), (20, 200, 90)])
def test_a_subject_that_touches_the_border_is_kept_and_ties_go_to_the_first(colour):
    kept = subject_patches(on_backdrop(colour, 8, 0, 16), 8, 6)
    assert kept.sort().values.tolist() == [[0, 1, 4, 5, 8, 9]] * 8


def test_the_tower_runs_on_the_kept_patches_at_their_own_places(models):
    pixels, tower = on_backdrop((9, 9, 9), 8, 16, 16), tower_of(models["dinov2"], patches=4)
    model = tower.encoder.model
    tokens = model.embeddings(((pixels - tower.mean) / tower.std).permute(0, 3, 1, 2))
    hidden = model.encoder(tokens[:, [0, 7, 8, 11, 12]]).last_hidden_state
    torch.testing.assert_close(tower({PIXELS: pixels}).pooled, model.layernorm(hidden)[:, 0])


def test_each_number_of_patches_has_its_own_cache(models):
    towers = [tower_of(models["dinov2"], patches=count) for count in (0, 4, 5)]
    stores = [open_stores(tower, ["pooled"], Workers("cpu", "auto")) for tower in towers]
    assert len({store["pooled"].folder for store in stores}) == 3


@pytest.mark.parametrize(("patches", "expected"), [(0, 24), (192, 32), (4, 48), (999, 24)])
def test_dropped_patches_earn_a_larger_batch(models, patches, expected):
    tower = tower_of(models["dinov2"], patches=patches)
    tower.resize(128, 128)
    assert pixel_batch_size(tower.preprocessing, torch.device("cpu"), tower.kept_share) == expected


@pytest.mark.parametrize("name", ["siglip", "timm-resnet"])
def test_a_model_that_needs_every_patch_refuses(models, name):
    with pytest.raises(InputError, match=r"Set backbone\.patches=0"):
        tower_of(models[name], patches=4)


@pytest.mark.parametrize(
    ("subject", "name", "changes", "expected"),
    [
        (16, "dinov2", {}, (1024, 4)),
        (21, "dinov2", {}, (576, 4)),
        (32, "dinov2", {}, (256, 0)),
        (16, "siglip", {}, (256, 0)),
        (16, "dinov2", {"backbone.patches": 0}, (256, 0)),
        (16, "dinov2", {"backbone.area": 256}, (256, 0)),
        (16, "dinov2", {"budget.minutes": 1}, (1024, 0)),
    ],
)
def test_the_budget_enlarges_photos_as_far_as_their_backdrop_allows(
    models, tmp_path, subject, name, changes, expected
):
    records = []
    for number, pixels in enumerate(on_backdrop((255, 255, 255), 0, 0, subject)):
        Image.fromarray(pixels.numpy()).save(path := tmp_path / f"{number}.png")
        records.append(Record(str(path), "a", "b"))
    recipe = load_recipe("fast", SMALL_BUDGET | {"backbone.name": models[name]} | changes)
    chosen = fit_budget(recipe, records, 8, "cpu").backbone
    assert (chosen.area, chosen.patches) == expected
