"""A run finds, hashes and loads its backbone once, and reusing it changes nothing."""

from collections import Counter

import pytest
import torch

from pairsight.model import pretrained


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(name):
        original = getattr(pretrained, name)
        monkeypatch.setattr(
            pretrained, name, lambda *given: counts.update([name]) or original(*given)
        )

    count("find_weights")
    count("ImageTower")
    return counts


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("blend", {"backbone.size": "auto", "backbone.area": "auto", "budget.areas": [1024]}),
        ("deca", {"backbone.tune": "adapters", "backbone.tuned_blocks": 1}),
        ("deca", {"backbone.name": "convnet", "backbone.tune": "weights", "tuned_blocks": 1}),
    ],
)
def test_one_load_serves_the_budget_both_models_and_prediction(
    train_tiny, models, toy_records, tmp_path, calls, monkeypatch, recipe, changes
):
    changes = changes | {"backbone.name": models[changes.get("backbone.name", "dinov2")]}
    model = train_tiny(tmp_path / "once", recipe, changes, epochs=1, refit=True)
    answers = model.predict(toy_records[0].path, top_k=3)
    assert calls == {"find_weights": 1, "ImageTower": 1}
    assert model.network.tower is not model.deployed.tower

    reusing = pretrained.PretrainedModels.image_tower
    monkeypatch.setattr(
        pretrained.PretrainedModels,
        "image_tower",
        lambda self, *given: self.give_up_tower() or reusing(self, *given),
    )
    torch.manual_seed(7)
    reloaded = train_tiny(tmp_path / "each time", recipe, changes, epochs=1, refit=True)
    assert reloaded.manifest.checksums == model.manifest.checksums
    assert reloaded.predict(toy_records[0].path, top_k=3) == answers
