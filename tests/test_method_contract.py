"""What every method must do."""

import shutil
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch
from toy_data import draw_diagonal_set

import pairsight
from pairsight.core.devices import Workers
from pairsight.data.batches import plan_epoch
from pairsight.features.images import ImageSet
from pairsight.methods.registry import METHODS
from pairsight.model.embedding import embed_set
from pairsight.model.network import Network
from pairsight.scoring import bank as scoring
from pairsight.scoring.bank import PrototypeBank
from pairsight.training.steps import BatchRunner

# The zero-shot methods learn nothing, and have their own tests.
pytestmark = pytest.mark.parametrize(
    "name", sorted(set(METHODS) - {"clip", "zero-shot"} | {"compcos/open", "co-cge/open"})
)


@pytest.fixture(scope="module")
def in_memory():
    """Each method's network as training left it. What `train` returns is read from the disk."""
    return {}


@pytest.fixture(scope="module")
def trained(train_tiny, in_memory, tmp_path_factory):
    rows = draw_diagonal_set(tmp_path_factory.mktemp("diagonal") / "images")
    # CoOp's prefix acts only through the frozen tower, and needs more and smaller steps.
    changes = {"coop": {"training.epochs": 40, "training.learning_rate": 0.001}}

    @cache
    def train(name):
        with patch.object(
            Network, "trained_state", autospec=True, side_effect=Network.trained_state
        ) as saving:
            model = train_tiny(tmp_path_factory.mktemp("run"), name, changes.get(name), data=rows)
        in_memory[name] = saving.call_args.args[0]
        return model

    return train


def test_it_learns_unseen_pairs(trained, name):
    result = trained(name).evaluate("test", "open")
    # Chance is 1 in 30. A shared prefix can teach a random CLIP only part of what the names mean.
    assert result.best_seen > (12 if name == "coop" else 40)
    assert result.best_unseen > 45  # Chance is 1 in 6.


def test_exactly_the_trainable_parameters_get_gradients(trained, name):
    model = pairsight.load(trained(name).folder.path, device="cpu")
    records = model.folder.read_images(model.manifest).part("train")
    # Wrong labels keep a hinge loss that is already at zero from hiding a missing gradient.
    swaps = zip(records, reversed(records), strict=True)
    records = [replace(own, path=other.path, digest=other.digest) for own, other in swaps]
    network, workers = model.network.train(), Workers("cpu")
    runner = BatchRunner(network, ImageSet(records, network.tower, workers), workers)
    plan = plan_epoch(
        runner.labels, 32, "dataset" if network.needs.partners else None, np.random.default_rng(0)
    )[0]
    sum(runner.losses(plan, 0).values()).backward()
    for key, parameter in network.named_parameters():
        has_gradient = parameter.grad is not None and bool(parameter.grad.abs().sum() > 0)
        assert has_gradient == parameter.requires_grad, key


def test_scores_do_not_depend_on_block_size(trained, name, monkeypatch):
    assessment = trained(name).assess("val", "open")
    ((_, whole),) = assessment.bank.rows(assessment.images)
    monkeypatch.setattr(scoring, "PAIRS_PER_BLOCK", 5)
    monkeypatch.setattr(scoring, "IMAGES_PER_BLOCK", 7)
    pieced = torch.full_like(whole, torch.nan)
    for block, top, left in PrototypeBank(assessment.bank.method, assessment.bank.pairs).blocks(
        assessment.images
    ):
        pieced[top : top + len(block), left : left + block.shape[1]] = block
    torch.testing.assert_close(pieced, whole, atol=1e-5 * whole.abs().max(), rtol=0)


def test_a_moved_run_scores_as_it_did_in_training(trained, in_memory, name, tmp_path):
    model = trained(name)
    moved = pairsight.load(shutil.copytree(model.folder.path, tmp_path / "moved"))
    kept = model.folder.read_history()[model.manifest.best_epoch - 1]["validation"]
    kept = model.manifest.mixed_validation or kept
    assert moved.evaluate("val").best_hm_bias == pytest.approx(kept["best_hm_bias"], abs=1e-5)

    assessment, network, workers = moved.assess("test", "open"), in_memory[name], moved.workers
    bank = PrototypeBank(network.method, assessment.bank.pairs)
    images = embed_set(bank, ImageSet(assessment.data.records, network.tower, workers), workers)
    ((_, in_training),) = bank.rows(images)
    ((_, reloaded),) = assessment.bank.rows(assessment.images)
    torch.testing.assert_close(reloaded, in_training)
