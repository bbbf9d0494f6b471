"""What the library notices of a user's own method."""

import pytest

import pairsight
from pairsight.methods.registry import code_digest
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


def test_an_edit_is_warned_of_and_trained_again(recipe, toy_table, tmp_path, command):
    (tmp_path / "grid.toml").write_text('rows = [{label = "Own", recipe = "own.toml"}]')

    def trains():
        grid, out = tmp_path / "grid.toml", tmp_path / "out"
        status, _, errors = command("reproduce", grid, toy_table, "--out", out, "--seeds", 1)
        assert status == 0
        return "Epoch 1" in errors

    def warns(*arguments):
        status, _, errors = command("evaluate", run, *arguments)
        assert status == 0
        return "own.py:Watchful has changed" in errors

    assert (trains(), trains()) == (True, False)
    (run,) = tmp_path.glob("out/**/runs/*/0")
    assert not warns()
    (tmp_path / "own.py").write_text(SOURCE.replace("len(features)\n", "len(labels)  \n"))
    assert (warns(), trains()) == (True, True)
    (tmp_path / "own.py").unlink()
    (tmp_path / "moved").mkdir()
    (tmp_path / "moved/own.py").write_text(SOURCE)
    assert not warns("--set", f"method.name={tmp_path / 'moved/own.py'}:Watchful")


def test_the_digest_covers_an_imported_base_class(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_base.py").write_text(SOURCE)
    (tmp_path / "own.py").write_text("import own_base\nclass Derived(own_base.Watchful): ...")
    names = f"{tmp_path / 'own.py'}:Derived", "own_base:Watchful"
    before = set(map(code_digest, names))
    (tmp_path / "own_base.py").write_text(SOURCE + "# Edited.")
    assert not before & set(map(code_digest, names))
