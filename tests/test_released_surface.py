"""Whatever release 0.1 offered is still there. Additions pass. See `released/write.py`."""

import importlib

import pytest
from released import surface
from released.stored_runs import STORED

import pairsight
from pairsight.recipes.resolving import load_recipe

RELEASED, MODULES = surface.read_snapshot()
GUIDES_RECIPE = STORED / "additive.toml"
COLLIDING = """
from typing import Annotated

from pairsight.core.settings import Fact
from pairsight.methods import Method, Settings


class OwnSettings(Settings):
    epochs: Annotated[int, Fact.NEEDS_ITS_TABLE] = 1
    rounds: Annotated[int, Fact.NEEDS_ITS_TABLE] = 1
    patience: int = 1


class Own(Method):
    settings_type = OwnSettings
"""


@pytest.fixture(scope="module")
def guides_method(models, toy_table, tmp_path_factory):
    """The example in release 0.1's docs/adding-a-method.md, newly trained."""
    settings = {"text.words": [], "backbone.size": [32, 32], "learning_rate": 0.01, "epochs": 6}
    out = tmp_path_factory.mktemp("additive") / "run"
    return pairsight.train(
        toy_table, out, GUIDES_RECIPE, backbone=models["dinov2"], settings=settings
    )


def test_the_released_guides_method_still_learns(guides_method):
    assert guides_method.evaluate().best_unseen > 70


def test_the_surface_holds_all_of_the_released_one(guides_method):
    found = surface.breaks(RELEASED, surface.describe(guides_method, GUIDES_RECIPE))
    assert not found, "\n".join(found)


def test_every_released_module_path_imports():
    for name in MODULES:
        importlib.import_module(name)


def test_a_later_setting_leaves_its_bare_name_to_the_one_that_had_it(tmp_path):
    (tmp_path / "own.py").write_text(COLLIDING)
    path = tmp_path / "own.toml"
    path.write_text('[method]\nname = "own.py:Own"\n')
    recipe = load_recipe(path, {"epochs": 7, "rounds": 3})
    assert (recipe.training.epochs, recipe.method["epochs"], recipe.method["rounds"]) == (7, 1, 3)
    assert load_recipe(path, {"method.epochs": 7}).method["epochs"] == 7
    with pytest.raises(pairsight.InputError, match=r"method\.patience or training\.patience"):
        load_recipe(path, {"patience": 7})
