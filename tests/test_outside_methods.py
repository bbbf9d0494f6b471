"""What the library notices of a user's own method."""

import pytest

import pairsight
from pairsight.recipes.resolving import load_recipe

SOURCE = """
import torch
from pairsight.methods.baselines.linear import LinearHeads

class Watchful(LinearHeads):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.register_buffer("shown", torch.zeros(2))

    def preview(self, features, labels):
        self.shown[0] = len(features)

    def survey(self, batches):
        self.shown[1] = sum(len(features) for features, _ in batches)
"""


@pytest.fixture
def recipe(tiny_settings, tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)
    changes = {"method.name": f"{tmp_path / 'own.py'}:Watchful", "epochs": 1}
    path = tmp_path / "own.toml"
    path.write_text(load_recipe("linear", tiny_settings["linear"] | changes).to_toml())
    return path


def test_overriding_a_hook_is_enough_to_have_it_called(recipe, toy_table, tmp_path):
    model = pairsight.train(toy_table, tmp_path / "run", recipe)
    images = len(model.folder.read_images(model.manifest).part("train"))
    assert model.network.method.shown.tolist() == [images, images]
